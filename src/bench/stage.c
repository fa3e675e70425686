/* stage.c: building up and tearing down, in the order filter, engine, server. */
#include "bench/stage.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/ceilings.h"
#include "server/server.h"
#include "store/directory.h"

/* Their lines are 1 GiB: far more than any CPU's or card's cache. */
enum { MAX_DISTINCT_KEYS = 1 << 24 };

static double seconds_since(uint64_t start_ns)
{
    return (double)(clock_monotonic_ns() - start_ns) / 1e9;
}

static void stop_server(struct stage *stage)
{
    if (stage->server)
        server_stop(stage->server);
    stage->server = NULL;
}

static enum status stop_engine(struct stage *stage)
{
    stop_server(stage);
    entry_release(stage->target.entry);
    enum status status = stage->target.engine ? engine_close(stage->target.engine) : STATUS_OK;
    stage->target.entry = NULL;
    stage->target.engine = NULL;
    return status;
}

static enum status close_engine(struct stage *stage)
{
    enum status status = stop_engine(stage);
    scratch_remove(&stage->scratch);
    return status;
}

enum status stage_clear(struct stage *stage)
{
    enum status status = stage->is_reserved ? fill_drop(&stage->target) : close_engine(stage);
    filter_free(stage->filter);
    *stage = (struct stage){.setup = stage->setup, .has_card = stage->has_card};
    return status;
}

static enum status open_engine(struct stage *stage)
{
    static const enum fsync_policy policies[] = {[CELL_LOG_ALWAYS] = FSYNC_ALWAYS,
                                                 [CELL_LOG_EVERYSEC] = FSYNC_EVERYSEC,
                                                 [CELL_LOG_NO] = FSYNC_NO};
    const struct cell *cell = &stage->cell;
    struct filter_stats stats = {.table_bytes = stage->plan.plain_bytes};
    if (stage->filter)
        filter_stats(stage->filter, &stats);
    uint64_t share_bytes = max_u64((uint64_t)(cell->gpu_share * (double)stats.table_bytes), 1);

    enum status status = cell->fsync ? scratch_make(&stage->scratch, stage->setup->dir) : STATUS_OK;
    struct scratch_path data_dir = scratch_file(&stage->scratch, "data");
    struct engine_options options = {
        .choice = stage->has_card ? cell_engine_choice(cell) : ENGINE_CPU,
        .gpu = {.device = stage->setup->device,
                .memory = cell->memory,
                .card_bytes = cell->gpu_share > 0 ? share_bytes : cell->gpu_bytes},
        .max_memory_bytes = stage->setup->max_memory_bytes,
        .data_dir = cell->fsync ? data_dir.text : NULL,
        .fsync = policies[cell->fsync],
        .snapshot_log_bytes = cell->restart ? INT64_MAX : 0};
    return status == STATUS_OK ? engine_open(&options, &stage->target.engine) : status;
}

static enum status start_server(struct stage *stage)
{
    const struct cell *cell = &stage->cell;
    enum status status = STATUS_OK;
    if (cell->tls && (status = scratch_make(&stage->scratch, stage->setup->dir)) == STATUS_OK) {
        stage->certificate = scratch_file(&stage->scratch, "tls.pem");
        status = scratch_write_certificate(stage->certificate.text);
    }
    if (cell->path == PATH_UNIX)
        status = scratch_make(&stage->scratch, stage->setup->dir);
    stage->socket = scratch_file(&stage->scratch, "socket");
    stage->target.socket_path = cell->path == PATH_UNIX ? stage->socket.text : NULL;
    const char *pem = cell->tls ? stage->certificate.text : NULL;
    struct server_options options = {.shared_buffers = &stage->buffers,
                                     .socket_path = stage->target.socket_path,
                                     .n_threads = (unsigned)cell->n_server_threads,
                                     .choice = cell->engine,
                                     .tls_cert_file = pem,
                                     .tls_key_file = pem};
    if (status == STATUS_OK)
        status = server_new(&options, &stage->server);
    if (status == STATUS_OK)
        status = server_start(stage->server, stage->target.engine);
    if (status != STATUS_OK)
        return status;
    stage->target.ports[0] = server_port(stage->server);
    stage->target.n_ports = 1;
    stage->key_type = key_type_name(synthetic_format(cell->shape));
    stage->target.key_format = stage->key_type.text;
    stage->target.tls_ca_file = pem;
    return STATUS_OK;
}

static enum status fill_over_tcp(struct stage *stage)
{
    bool is_remote = setup_is_remote(stage->setup);
    bool packed = !is_remote || cell_is_packed(&stage->cell);
    uint64_t start_ns = clock_monotonic_ns();
    stage->is_reserved = is_remote; /* even a failure may leave it on some of the servers */
    enum status status = fill_by_requests(&stage->plan, &stage->cell, &stage->target, packed);
    stage->fill_s = seconds_since(start_ns);
    return status;
}

static enum status fill_here(struct stage *stage, struct filter_memory memory)
{
    uint64_t start_ns = clock_monotonic_ns();
    enum status status = fill_in_memory(&stage->plan, stage->setup, memory, &stage->filter);
    stage->fill_s = seconds_since(start_ns);
    return status;
}

/* A filter is filled before its engine opens, since a share of the card needs its size. A managed
 * table comes from the engine, which then owns it. */
static enum status open_and_install(struct stage *stage)
{
    bool is_managed = stage->cell.memory == GPU_MEMORY_MANAGED;
    enum status status = STATUS_OK;
    if (!is_managed && !stage->filter)
        status = fill_here(stage, (struct filter_memory){.budget = &stage->memory});
    if (status == STATUS_OK)
        status = open_engine(stage);
    if (status == STATUS_OK && is_managed)
        status = fill_here(stage, engine_filter_memory(stage->target.engine));
    if (status != STATUS_OK)
        return status;

    struct filter *filter = stage->filter;
    stage->filter = is_managed ? NULL : filter;
    uint64_t start_ns = clock_monotonic_ns();
    status =
        engine_install(&(struct access){.engine = stage->target.engine},
                       bytes_of(stage->target.name), filter, is_managed ? 0 : INSTALL_BORROWED);
    stage->place_s = seconds_since(start_ns);
    return status;
}

/* A cell that adds gets its filter as a client would, so that a log holds no table. */
static enum status prepare_here(struct stage *stage)
{
    struct target *target = &stage->target;
    bool adds = cell_adds(&stage->cell);
    enum status status = target->engine ? STATUS_OK
                         : adds         ? open_engine(stage)
                                        : open_and_install(stage);
    if (status == STATUS_OK)
        status = start_server(stage);
    if (status == STATUS_OK && adds)
        status = fill_over_tcp(stage);
    if (status != STATUS_OK || target->entry)
        return status;
    target->entry = engine_find(&(struct access){.engine = target->engine}, bytes_of(target->name));
    if (!target->entry)
        return fail_with(STATUS_NOT_FOUND, "the filter has vanished");
    if (entry_gpu_filter(target->entry))
        gpu_settle(entry_gpu_filter(target->entry));
    return STATUS_OK;
}

static enum status start_afresh(struct stage *stage, const struct cell *cell, uint64_t n_spare_keys)
{
    const struct bench_setup *setup = stage->setup;
    enum status status = stage_clear(stage);
    if (status == STATUS_OK)
        status = fill_plan(setup, cell, n_spare_keys, &stage->plan);
    stage->memory.name = "--max-memory";
    stage->memory.limit_bytes = setup->max_memory_bytes;
    stage->target = setup->remote;
    /* A name that no filter of a user's will have, since it is dropped at the end. */
    snprintf(stage->target.name, sizeof stage->target.name, "filterd-bench-%x-%x",
             (unsigned)getpid(), (unsigned)(clock_unix_ms() & 0xffffff));
    return status;
}

enum status stage_prepare(struct stage *stage, const struct cell *cell, uint64_t n_spare_keys)
{
    enum status status = STATUS_OK;
    stop_server(stage);
    if (!stage->is_filled || cell_writes(&stage->cell) || !cells_share_filter(&stage->cell, cell))
        status = start_afresh(stage, cell, n_spare_keys);
    else if (!cells_share_engine(&stage->cell, cell))
        status = close_engine(stage);
    stage->cell = *cell;

    if (status == STATUS_OK && !setup_is_remote(stage->setup))
        status = prepare_here(stage);
    else if (status == STATUS_OK && !stage->is_filled)
        status = fill_over_tcp(stage);
    stage->is_filled = status == STATUS_OK;
    return status;
}

enum status stage_restart(struct stage *stage, double *replay_bytes_per_s, double *read_bytes_per_s)
{
    struct directory data;
    snprintf(data.path, sizeof data.path, "%.4000s/data", stage->scratch.text);
    uint64_t log_bytes = 0;
    enum status status = stop_engine(stage);
    if (status == STATUS_OK)
        status = ceilings_measure_read(directory_path(&data, ROLE_LOG, 1).text, &log_bytes,
                                       read_bytes_per_s);
    uint64_t start_ns = clock_monotonic_ns();
    if (status == STATUS_OK)
        status = open_engine(stage);
    *replay_bytes_per_s = (double)log_bytes / seconds_since(start_ns);
    return status;
}

struct workload stage_workload(const struct stage *stage)
{
    const struct cell *cell = &stage->cell;
    const struct fill_plan *plan = &stage->plan;
    struct key_range room = {SYNTHETIC_FIRST_ADDED, plan->capacity - plan->n_members};
    bool has_copies = cell->op == OP_ADD_GROUPS;
    room.n_keys -= has_copies ? room.n_keys % keys_a_group(cell->shape) : 0;
    bool is_known = stage->target.entry && !cell->writer_keys_per_s && !cell_writes(cell);
    /* Nor may the requests stay in a cache, and a k-mer takes an eighth of a key's bytes. */
    uint64_t max_distinct = (uint64_t)MAX_DISTINCT_KEYS * (cell->shape == SHAPE_READS ? 8 : 1);
    struct workload workload = {
        .cell = *cell,
        .target = &stage->target,
        .range = cell_adds(cell) ? room : synthetic_members(cell->shape, plan->n_members),
        .n_distinct_keys = min_u64(max_u64(plan->plain_bytes / 8, 1 << 16), max_distinct),
        .copied_share = has_copies ? cell->present_share : 0,
        .checking = is_known ? CHECK_EXACT : CHECK_AT_LEAST};
    workload.cell.n_connections = round_up(cell->n_connections, stage->target.n_ports);
    return workload;
}
