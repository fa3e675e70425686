/* trial.c: the timed load, the writer and the probe beside it, and the checks afterwards. */
#include "bench/trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "bench/answers.h"
#include "bench/ceilings.h"
#include "bench/load.h"
#include "engine/lookup/lookup_stats.h"
#include "gpu/measure.h"

enum {
    /* Their lines are 1 GiB: far more than any CPU's or card's cache. */
    MAX_DISTINCT_KEYS = 1 << 24,
    PROBE_KEYS = 4096,
    PROBES_PER_S = 5000,
    SAMPLE_REQUESTS = 16,
    SAMPLE_BATCH_KEYS = 4096,
};

enum role { ROLE_TIMED, ROLE_WRITER, ROLE_PROBE, N_ROLES };

struct actor {
    struct workload workload; /* with no target if the cell has no such actor */
    struct load_limits limits;
    struct load *load;
    struct tally tally;
};

struct counters {
    uint64_t cpu_ns, n_cpu_keys, n_gpu_keys, n_launches, n_sieved, n_passed;
};

void trial_reset(struct trial *trial)
{
    const double unknown = NAN;
    for (size_t at = 0; at < sizeof trial->figures; at += sizeof unknown)
        memcpy((char *)&trial->figures + at, &unknown, sizeof unknown);
    trial->placement = NULL;
}

void trial_note_tally(struct trial_figures *figures, const struct tally *tally)
{
    figures->seconds = (double)tally->elapsed_ns / 1e9;
    figures->keys_per_s = tally_keys_per_s(tally);
    figures->requests_per_s = (double)tally->n_requests / figures->seconds;
    figures->p50_us = tally_latency_us(tally, 0.5);
    figures->p99_us = tally_latency_us(tally, 0.99);
}

uint64_t trial_writer_keys(const struct bench_setup *setup, const struct cell *cell)
{
    return (uint64_t)ceil((double)cell->writer_keys_per_s * setup->seconds);
}

static uint64_t n_distinct_keys(const struct stage *stage)
{
    return min_u64(max_u64(stage->plan.plain_bytes / 8, 1 << 16), MAX_DISTINCT_KEYS);
}

static struct counters read_counters(const struct target *target)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    struct counters now = {.cpu_ns = (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec};
    if (!target->engine)
        return now;
    struct gpu_stats card = {0};
    if (engine_gpu(target->engine))
        gpu_stats(engine_gpu(target->engine), &card);
    now.n_launches = card.n_launches;
    now.n_cpu_keys = engine_lookup_stats(target->engine)->cpu.keys.sum;
    now.n_gpu_keys = engine_lookup_stats(target->engine)->gpu.keys.sum;
    now.n_sieved = entry_sieve_stats(target->entry)->n_asked;
    now.n_passed = entry_sieve_stats(target->entry)->n_passed;
    return now;
}

static double ratio(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : NAN;
}

/* A small client beside the timed one. */
static struct cell side_cell(const struct stage *stage)
{
    return (struct cell){.kind = stage->cell.kind,
                         .error_rate = stage->cell.error_rate,
                         .form = cell_is_packed(&stage->cell) ? FORM_WIDTH : FORM_MULTI,
                         .n_connections = stage->target.n_ports,
                         .n_client_threads = 1};
}

static void cast(const struct stage *stage, struct actor *actors)
{
    const struct cell *cell = &stage->cell;
    uint64_t n_members = stage->plan.n_members, first_added = SYNTHETIC_FIRST_ADDED;
    bool is_known = stage->target.entry && !cell->writer_keys_per_s && !cell_writes(cell);
    for (struct actor *actor = actors; actor < actors + N_ROLES; actor++) {
        actor->workload.cell = side_cell(stage);
        actor->workload.checking = is_known ? CHECK_EXACT : CHECK_AT_LEAST;
        actor->limits.duration_ns = setup_duration_ns(stage->setup);
    }

    struct workload *timed = &actors[ROLE_TIMED].workload;
    timed->target = &stage->target;
    timed->cell = *cell;
    timed->cell.n_connections = round_up(cell->n_connections, stage->target.n_ports);
    timed->range = cell_adds(cell)
                       ? (struct key_range){first_added, stage->plan.capacity - n_members}
                       : synthetic_members(cell->shape, n_members);

    struct workload *writer = &actors[ROLE_WRITER].workload;
    writer->target = cell->writer_keys_per_s ? &stage->target : NULL;
    writer->cell.op = OP_ADD;
    writer->cell.batch_keys = min_u64(divide_up(cell->writer_keys_per_s, 1000), 65536);
    writer->cell.depth = 64;
    writer->range = (struct key_range){first_added + stage->n_later_keys,
                                       trial_writer_keys(stage->setup, cell)};
    actors[ROLE_WRITER].limits.keys_per_s = cell->writer_keys_per_s;

    struct workload *probe = &actors[ROLE_PROBE].workload;
    probe->target = cell->probe ? &stage->target : NULL;
    probe->cell.form = FORM_SINGLE;
    probe->cell.batch_keys = probe->cell.depth = 1;
    probe->cell.present_share = cell->present_share;
    probe->range = synthetic_members(SHAPE_8_BYTES, n_members);
    actors[ROLE_PROBE].limits.keys_per_s = PROBES_PER_S;
}

/* Asks the server for a sample of the keys whose adds it acknowledged. */
static enum status look_up_added(const struct stage *stage, const struct workload *adds)
{
    struct workload sample = {.cell = side_cell(stage),
                              .target = &stage->target,
                              .range = workload_written(adds),
                              .checking = CHECK_AT_LEAST};
    sample.cell.shape = adds->cell.shape;
    sample.cell.present_share = 1;
    sample.cell.batch_keys = SAMPLE_BATCH_KEYS;
    sample.cell.depth = 2;
    cell_settle(&sample.cell);
    struct tally tally;
    enum status status =
        load_run_once(&sample, SAMPLE_REQUESTS * SAMPLE_BATCH_KEYS,
                      (struct load_limits){.max_requests = SAMPLE_REQUESTS}, &tally);
    return status == STATUS_OK ? status : fail_with(status, "after adds: %s", status_message());
}

static void note_figures(const struct stage *stage, const struct actor *actors,
                         struct counters before, struct trial_figures *figures)
{
    struct counters after = read_counters(&stage->target);
    const struct tally *tally = &actors[ROLE_TIMED].tally;
    trial_note_tally(figures, tally);

    uint64_t n_gpu_keys = after.n_gpu_keys - before.n_gpu_keys, clients_ns = 0;
    for (enum role role = 0; role < N_ROLES; role++)
        clients_ns += actors[role].tally.cpu_ns;
    figures->gpu_share = ratio(n_gpu_keys, n_gpu_keys + after.n_cpu_keys - before.n_cpu_keys);
    figures->keys_per_launch = ratio(n_gpu_keys, after.n_launches - before.n_launches);
    figures->passed_share =
        ratio(after.n_passed - before.n_passed, after.n_sieved - before.n_sieved);
    figures->client_cores = ratio(clients_ns, tally->elapsed_ns);
    if (stage->target.engine)
        figures->server_cores = ratio(
            max_u64(after.cpu_ns - before.cpu_ns, clients_ns) - clients_ns, tally->elapsed_ns);
    if (actors[ROLE_WRITER].load)
        figures->writer_keys_per_s = tally_keys_per_s(&actors[ROLE_WRITER].tally);
    if (actors[ROLE_PROBE].load) {
        figures->probe_p50_us = tally_latency_us(&actors[ROLE_PROBE].tally, 0.5);
        figures->probe_p99_us = tally_latency_us(&actors[ROLE_PROBE].tally, 0.99);
    }
}

static enum status perform(struct stage *stage, struct actor *actors, struct trial_figures *figures)
{
    enum status status = STATUS_OK;
    for (enum role role = 0; role < N_ROLES && status == STATUS_OK; role++) {
        struct actor *actor = &actors[role];
        if (!actor->workload.target)
            continue;
        status = workload_make(&actor->workload,
                               role == ROLE_PROBE ? PROBE_KEYS : n_distinct_keys(stage));
        if (status == STATUS_OK)
            status = load_new(&actor->workload, &actor->load);
    }
    /* Writes would use up their keys. */
    if (status == STATUS_OK && !cell_writes(&stage->cell))
        status = load_warm_up(actors[ROLE_TIMED].load, setup_duration_ns(stage->setup));
    if (status != STATUS_OK)
        return status;

    struct counters before = read_counters(&stage->target);
    for (struct actor *actor = actors; actor < actors + N_ROLES; actor++)
        if (actor->load)
            load_start(actor->load, actor->limits);
    for (struct actor *actor = actors; actor < actors + N_ROLES; actor++) {
        enum status result = actor->load ? load_finish(actor->load, &actor->tally) : STATUS_OK;
        status = result == STATUS_OK ? status : result;
    }
    stage->n_later_keys += actors[ROLE_WRITER].workload.range.n_keys;
    if (status == STATUS_OK)
        note_figures(stage, actors, before, figures);

    for (enum role role = 0; role < N_ROLES && status == STATUS_OK; role++) {
        struct workload *workload = &actors[role].workload;
        if (actors[role].load)
            status = answers_conclude(workload, role == ROLE_TIMED ? &figures->false_positive_rate
                                                                   : &(double){0});
        if (status == STATUS_OK && actors[role].load && cell_adds(&workload->cell))
            status = look_up_added(stage, workload);
    }
    return status;
}

static enum status run_loads(struct stage *stage, bool with_tcp_ceiling,
                             struct trial_figures *figures)
{
    struct actor *actors = calloc(N_ROLES, sizeof *actors);
    if (!actors)
        return fail_no_memory();
    cast(stage, actors);
    enum status status = perform(stage, actors, figures);
    for (enum role role = 0; role < N_ROLES; role++)
        load_free(actors[role].load);
    if (status == STATUS_OK && with_tcp_ceiling)
        status = ceilings_measure_tcp(stage->setup, &actors[ROLE_TIMED].workload,
                                      &figures->tcp_keys_per_s);
    for (enum role role = 0; role < N_ROLES; role++)
        workload_free(&actors[role].workload);
    free(actors);
    return status;
}

/* A sieve's answers are not confirmed here, so they need only include the CPU's. */
static enum status run_kernel(const struct stage *stage, struct trial_figures *figures)
{
    struct gpu_filter *placed = entry_gpu_filter(stage->target.entry);
    if (!placed || gpu_placement(placed) == PLACEMENT_CPU)
        return fail_with(STATUS_UNSUPPORTED, "the filter is not on the card");
    bool is_sieve = gpu_placement(placed) == PLACEMENT_SIEVE;
    struct workload workload = {.cell = stage->cell,
                                .target = &stage->target,
                                .range =
                                    synthetic_members(stage->cell.shape, stage->plan.n_members),
                                .checking = is_sieve ? CHECK_AT_LEAST : CHECK_EXACT};
    size_t n_keys = workload.cell.batch_keys = n_distinct_keys(stage);
    uint8_t *bits = malloc(bitmap_bytes(n_keys));
    enum status status = bits ? workload_make(&workload, n_keys) : fail_no_memory();
    if (status == STATUS_OK)
        status = gpu_measure_kernel(placed, workload.batches->keys.data, n_keys,
                                    stage->cell.form != FORM_DIGESTS, bits, &figures->keys_per_s);
    if (status == STATUS_OK)
        status = answers_check_bitmap(&workload, workload.batches, bits);
    if (status == STATUS_OK && !is_sieve)
        status = answers_conclude(&workload, &figures->false_positive_rate);
    figures->gpu_share = 1;
    workload_free(&workload);
    free(bits);
    return status;
}

enum status trial_run(struct stage *stage, bool with_tcp_ceiling, struct trial *trial)
{
    struct trial_figures *figures = &trial->figures;
    figures->n_members = (double)stage->plan.n_members;
    figures->fill_s = stage->fill_s;
    figures->fill_keys_per_s = figures->n_members / stage->fill_s;
    enum status status = stage->cell.path == PATH_KERNEL
                             ? run_kernel(stage, figures)
                             : run_loads(stage, with_tcp_ceiling, figures);
    if (status != STATUS_OK || !stage->target.entry)
        return status;

    struct entry_info info;
    entry_info(&(struct access){.engine = stage->target.engine}, stage->target.entry, &info, NULL);
    trial->placement = gpu_placement_name(info.placement);
    figures->filter_bytes = (double)info.stats.table_bytes;
    figures->card_bytes = (double)info.card_bytes;
    figures->place_s = cell_adds(&stage->cell) ? NAN : stage->place_s;

    /* The CPU takes over from a card that fails, and would be timed in its name. */
    struct gpu_stats card = {0};
    if (engine_gpu(stage->target.engine))
        gpu_stats(engine_gpu(stage->target.engine), &card);
    return card.faulted ? fail_with(STATUS_GPU, "the card failed: %s", card.fault) : STATUS_OK;
}
