/* engine.c: opening and closing the engine. */
#include <stdlib.h>
#include <sys/random.h>

#include "base/log.h"
#include "engine/catalog/naming.h"
#include "engine/catalog/restores.h"
#include "engine/maintenance.h"

enum { DEFAULT_RESTORE_TIMEOUT_MS = 5 * 60 * 1000 };

/* A smaller filter stays in a core's cache, and thousands of them would each cost the card. */
#define DEFAULT_MIN_CARD_FILTER_BYTES MiB

/* Whatever was copied from the tables since the fault must not replace what the disk has. */
static void on_tables_lost(void *context)
{
    struct engine *engine = context;
    engine->tables_lost = true;
    pthread_mutex_lock(&engine->fault_mutex);
    if (engine->running_store)
        store_restart_snapshot(engine->running_store);
    pthread_mutex_unlock(&engine->fault_mutex);
    if (engine->gpu_options.on_tables_lost)
        engine->gpu_options.on_tables_lost(engine->gpu_options.context);
}

static void set_running_store(struct engine *engine, struct store *store)
{
    pthread_mutex_lock(&engine->fault_mutex);
    engine->running_store = store;
    pthread_mutex_unlock(&engine->fault_mutex);
}

static enum status open_gpu(struct engine *engine)
{
    struct gpu_options options = engine->gpu_options;
    if (engine->choice == ENGINE_CPU)
        return STATUS_OK;
    if (engine->choice == ENGINE_AUTO && options.min_filter_bytes == 0)
        options.min_filter_bytes = DEFAULT_MIN_CARD_FILTER_BYTES;
    options.on_tables_lost = on_tables_lost;
    options.context = engine;
    enum status status = gpu_open(&options, &engine->gpu);
    if (status == STATUS_OK || engine->choice == ENGINE_GPU)
        return status;
    log_info("%s; serving from the CPU", status_message());
    return STATUS_OK;
}

static void settle(void *context, struct name *name)
{
    (void)context;
    gpu_settle(OWNER_OF(name, struct entry, name)->placed);
}

static enum status start(struct engine *engine, const struct engine_options *options)
{
    uint64_t seeds[2];
    if (getentropy(seeds, sizeof seeds) != 0)
        return fail_errno("read random bytes");
    engine->version_seed = seeds[0];
    uint64_t timeout_ms =
        options->restore_timeout_ms ? options->restore_timeout_ms : DEFAULT_RESTORE_TIMEOUT_MS;

    enum status status = names_init(&engine->names, seeds[1]);
    if (status == STATUS_OK)
        status = restores_new(timeout_ms, seeds[1], &engine->memory, &engine->restores);
    if (status == STATUS_OK)
        status = maintenance_new(engine, &engine->maintenance);
    if (status == STATUS_OK)
        status = open_gpu(engine);
    if (status == STATUS_OK && options->data_dir)
        status = engine_recover(engine, options);
    if (status != STATUS_OK)
        return status;
    engine->memory.counts_heap_waste = true; /* not before: what was stored must open */
    set_running_store(engine, engine->store);
    if (engine->gpu)
        names_each(&engine->names, settle, NULL);
    return maintenance_start(engine->maintenance);
}

enum status engine_open(const struct engine_options *options, struct engine **out)
{
    struct engine *engine = aligned_alloc(LINE_BYTES, sizeof *engine);
    if (!engine)
        return fail_no_memory();
    memset(engine, 0, sizeof *engine);
    engine->choice = options->choice;
    engine->read_only = options->read_only;
    engine->gpu_options = options->gpu;
    engine->fsync = options->fsync;
    engine->memory.name = "--max-memory";
    engine->memory.limit_bytes =
        options->max_memory_bytes ? options->max_memory_bytes : budget_default_filter_bytes();
    engine->fault_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->hiding_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->claims_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engine->claims_ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    rwlock_init(&engine->names_lock);
    rwlock_init(&engine->catalog_lock);

    enum status status = start(engine, options);
    if (status == STATUS_OK)
        *out = engine;
    else
        engine_close(engine);
    return status;
}

/* Also undoes a start that failed at any step. */
enum status engine_close(struct engine *engine)
{
    enum status status = STATUS_OK;
    if (engine->maintenance) {
        maintenance_stop(engine->maintenance);
        set_running_store(engine, NULL);
        status = store_close(engine->store);
        naming_drop_flushed(&(struct access){.engine = engine}, &engine->entries);
        naming_drop_flushed(&(struct access){.engine = engine}, &engine->files);
        maintenance_close(engine->maintenance);
    }
    restores_free(engine->restores);
    idle_batchers_free(&engine->idle_batchers);
    if (engine->gpu)
        gpu_close(engine->gpu);
    names_destroy(&engine->names);
    pthread_mutex_destroy(&engine->fault_mutex);
    pthread_mutex_destroy(&engine->hiding_mutex);
    pthread_mutex_destroy(&engine->claims_mutex);
    pthread_cond_destroy(&engine->claims_ended);
    rwlock_destroy(&engine->names_lock);
    rwlock_destroy(&engine->catalog_lock);
    free(engine);
    return status;
}

enum status engine_check_tables(const struct engine *engine)
{
    return engine->tables_lost
               ? fail_with(STATUS_GPU, "a GPU fault may have destroyed filters in managed memory")
               : STATUS_OK;
}

struct gpu *engine_gpu(const struct engine *engine)
{
    return engine->gpu;
}

const struct gpu_options *engine_gpu_options(const struct engine *engine)
{
    return &engine->gpu_options;
}

enum engine_choice engine_choice(const struct engine *engine)
{
    return engine->choice;
}

struct filter_memory engine_filter_memory(struct engine *engine)
{
    return (struct filter_memory){.budget = &engine->memory};
}

struct lookup_stats *engine_lookup_stats(struct engine *engine)
{
    return &engine->lookup_stats;
}

struct idle_batchers *engine_idle_batchers(struct engine *engine)
{
    return &engine->idle_batchers;
}
