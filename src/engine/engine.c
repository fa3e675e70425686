/* engine.c: opening and closing the engine. */
#include "engine/engine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/thread.h"
#include "engine/catalog/restores.h"
#include "engine/catalog/steps.h"
#include "engine/dumps.h"
#include "engine/lookup/batcher.h"
#include "engine/maintenance.h"
#include "engine/parts.h"

_Static_assert(sizeof(struct whole_entry) <= 640,
               "each filter is charged this, and a full data directory must still open");

enum { DEFAULT_RESTORE_TIMEOUT_MS = 5 * 60 * 1000 };

/* A smaller filter stays in a core's cache, and thousands of them would each cost the card. */
#define DEFAULT_MIN_CARD_FILTER_BYTES MiB

static enum status open_gpu(struct engine *engine, bool is_quiet)
{
    struct gpu_options options = engine->gpu_options;
    if (engine->choice == ENGINE_CPU)
        return STATUS_OK;
    if (engine->choice == ENGINE_AUTO && options.min_filter_bytes == 0)
        options.min_filter_bytes = DEFAULT_MIN_CARD_FILTER_BYTES;
    options.on_tables_lost = durable_lose_tables;
    options.context = engine;
    enum status status = gpu_open(&options, &engine->gpu);
    if (status == STATUS_OK)
        engine->small_filter_bytes = min_u64(engine->small_filter_bytes, options.min_filter_bytes);
    if (status == STATUS_OK || engine->choice == ENGINE_GPU)
        return status;
    if (!is_quiet)
        log_info("%s; serving from the CPU", status_message());
    return STATUS_OK;
}

static enum status recover(struct engine *engine, const struct engine_options *options)
{
    engine->store_options =
        (struct store_options){.path = options->data_dir,
                               .fsync = options->fsync,
                               .salvages = options->salvages,
                               .commit_memory = options->commit_memory,
                               .snapshot_log_bytes = options->snapshot_log_bytes,
                               .memory = engine_filter_memory(engine),
                               .catalog = catalog_for_store(engine)};
    /* A table of copy counts may come back a size larger than it was, and filters of many tiny
     * layers take up to an eighth more than they did in the filterd that wrote format 1. */
    struct budget *memory = &engine->memory;
    uint64_t limit_bytes = memory->limit_bytes;
    uint64_t slack_bytes = max_u64(limit_bytes / 64, min_u64(limit_bytes / 8, 32 * MiB));
    memory->limit_bytes += min_u64(slack_bytes, UINT64_MAX - limit_bytes);
    enum status status = store_open(&engine->store_options, &engine->store);
    memory->limit_bytes = limit_bytes;
    if (status == STATUS_NO_MEMORY)
        status_describe("cannot load the filters in %s within %s of %" PRIu64 ": %s",
                        options->data_dir, memory->name, limit_bytes, status_message());
    return status;
}

static void settle(void *context, struct bytes name, struct entry *entry)
{
    (void)context, (void)name;
    if (entry_gpu_filter(entry))
        gpu_settle(entry_gpu_filter(entry));
}

static enum status start(struct engine *engine, const struct engine_options *options)
{
    uint64_t seeds[2];
    if (getentropy(seeds, sizeof seeds) != 0)
        return fail_errno("read random bytes");
    struct whole_engine *whole = WHOLE_ENGINE(engine);
    whole->version_seed = seeds[0];
    whole->restores.timeout_ms = options->restore_timeout_ms ? (int64_t)options->restore_timeout_ms
                                                             : DEFAULT_RESTORE_TIMEOUT_MS;

    enum status status = name_table_init(&whole->registry.names, seeds[1]);
    if (status == STATUS_OK)
        status = name_table_init(&whole->restores.names, seeds[1]);
    if (status == STATUS_OK)
        status = open_gpu(engine, options->is_quiet);
    if (status == STATUS_OK && options->data_dir)
        status = recover(engine, options);
    if (status != STATUS_OK)
        return status;
    engine->memory.counts_heap_waste = true; /* not before: what was stored must open */
    durable_set_running_store(engine, engine->store);
    if (engine->gpu) /* at time 0, so that hidden filters are not left out */
        registry_scan(engine, 0, UINT64_MAX, (struct instant){0}, settle, NULL);
    return maintenance_start(engine);
}

enum status engine_open(const struct engine_options *options, struct engine **out)
{
    struct whole_engine *whole = aligned_alloc(LINE_BYTES, sizeof *whole);
    if (!whole)
        return fail_no_memory();
    *whole = (struct whole_engine){
        .durable.fault_mutex = PTHREAD_MUTEX_INITIALIZER,
        .registry = {.claims_mutex = PTHREAD_MUTEX_INITIALIZER,
                     .claims_ended = PTHREAD_COND_INITIALIZER},
        .agenda = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
        .restores.mutex = PTHREAD_MUTEX_INITIALIZER,
        .windows.mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    rwlock_init(&whole->registry.names_lock);
    rwlock_init(&whole->registry.catalog_lock);
    struct engine *engine = &whole->engine;
    dumps_init(engine, options->commit_memory);
    engine->choice = options->choice;
    engine->read_only = options->read_only;
    engine->is_following = options->starts_following;
    engine->gpu_options = options->gpu;
    engine->fsync = options->fsync;
    engine->buffers = options->commit_memory;
    /* The library's filters are few, and one that grows after a fork must not reach the card. */
    engine->small_filter_bytes = options->data_dir ? 16 * KiB : 0;
    engine->n_cores = thread_usable_cores();
    engine->memory.name = "--max-memory";
    engine->memory.limit_bytes =
        options->max_memory_bytes ? options->max_memory_bytes : budget_default_filter_bytes();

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
    struct whole_engine *whole = WHOLE_ENGINE(engine);
    maintenance_stop(engine);
    durable_set_running_store(engine, NULL);
    enum status status = store_close(engine->store);
    engine->store = NULL;
    step_drop_flushed(&(struct access){.engine = engine}, &whole->registry.entries);
    step_drop_flushed(&(struct access){.engine = engine}, &whole->registry.files);
    while (memory_free_one(engine))
        ;
    while (dumps_end_idle(engine) != INT64_MAX)
        ;
    restores_abandon_until(engine, INT64_MAX);
    for (struct batcher *batcher; (batcher = query_take_batcher(engine));)
        batcher_free(batcher);
    if (engine->gpu)
        gpu_close(engine->gpu);
    name_table_destroy(&whole->registry.names);
    name_table_destroy(&whole->restores.names);
    free(whole);
    return status;
}
