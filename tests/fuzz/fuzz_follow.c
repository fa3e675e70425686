/* fuzz_follow.c: the parts of the input are a greeting and a pulse for a primary, and then runs of
 * the log for a replica. What the replica takes, it must also recover. */
#include <dirent.h>
#include <unistd.h>

#include "engine/following.h"
#include "replication/replication.h"
#include "store/piece.h"
#include "support.h"

static void empty_directory(void)
{
    DIR *folder = opendir("followed");
    for (struct dirent *file; folder && (file = readdir(folder));)
        unlinkat(dirfd(folder), file->d_name, 0);
    if (folder)
        closedir(folder);
}

/* Without --min-replicas, a greeting makes the primary call nobody. */
static void play_primary(struct engine *engine, struct bytes greeting, struct bytes pulse_bytes)
{
    struct replication *replication = NULL;
    struct holding holding = {0};
    struct pulse pulse;
    struct replication_report report;
    enum status status = replication_start(&(struct replication_options){0}, engine, &replication);
    assert(status == STATUS_OK);
    while (replicas_greet(replication, greeting, "::1", &holding) == STATUS_BUSY)
        usleep(100);
    if (message_read(pulse_bytes, &pulse, sizeof pulse) == STATUS_OK) {
        pulse.token = holding.token;
        replicas_hear(replication, MESSAGE_BYTES(pulse), &(struct grant){0});
    }
    replication_report(replication, &report);
    assert(report.n_replicas == 0 || !strpbrk(report.replicas[0].address.host, ",\r\n"));
    replication_stop(replication);
}

static enum status fetch(void *context, struct adopt_body file, struct filter_memory memory,
                         struct filter **out)
{
    (void)context;
    struct filter_spec spec = {.capacity = file.file_number, .error_rate = 0.1};
    return filter_new(&spec, memory, out);
}

static void on_torn(void *context)
{
    (void)context;
}

static void play_replica(struct engine *engine, struct bytes input)
{
    struct store *store = engine_store(engine);
    struct applier *applier = NULL;
    uint64_t position = 0, n_filters = 0;
    engine_set_following(engine, true);
    enum status status = applier_new(engine, on_torn, NULL, &applier);
    while (status == STATUS_OK && input.size > 0) {
        struct bytes run = fuzz_take_part(&input);
        if ((status = applier_apply(applier, position, run, fetch, NULL)) != STATUS_OK)
            break;
        position += run.size;
        n_filters = engine_n_stored(engine);
    }
    applier_free(applier);
    status = engine_reload(engine);
    assert(status == STATUS_OK || status == STATUS_NO_MEMORY);
    assert(status != STATUS_OK ||
           (store_appended(store) == position && engine_n_stored(engine) == n_filters));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {(const char *)data, size};
    struct engine *engine = NULL;
    struct engine_options options = {
        .choice = ENGINE_CPU, .max_memory_bytes = MiB, .data_dir = "followed"};
    empty_directory();
    enum status status = engine_open(&options, &engine);
    assert(status == STATUS_OK);
    struct bytes greeting = fuzz_take_part(&input);
    play_primary(engine, greeting, fuzz_take_part(&input));
    play_replica(engine, input);
    engine_close(engine);
    return 0;
}
