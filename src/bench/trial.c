/* trial.c: the timed load, the writer and the probe beside it, and the checks afterwards. */
#include "bench/trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "bench/answers.h"
#include "bench/backups.h"
#include "bench/load.h"
#include "bench/replica.h"
#include "engine/info.h"
#include "gpu/measure.h"

enum {
    PROBE_KEYS = 4096,
    PROBES_PER_S = 5000,
    SAMPLE_REQUESTS = 16,
    SAMPLE_BATCH_KEYS = 4096,
};

enum role { ROLE_TIMED, ROLE_WRITER, ROLE_PROBE, N_ROLES };

struct counters {
    uint64_t cpu_ns, n_cpu_keys, n_gpu_keys, n_launches, n_sieved, n_passed;
};

void trial_reset(struct trial *trial)
{
    const double unknown = NAN;
    for (size_t at = 0; at < offsetof(struct trial, placement); at += sizeof unknown)
        memcpy((char *)trial + at, &unknown, sizeof unknown);
    trial->placement = NULL;
}

void trial_note_tally(struct trial *trial, const struct tally *tally)
{
    trial->seconds = (double)tally->elapsed_ns / 1e9;
    trial->keys_per_s = tally_keys_per_s(tally);
    trial->requests_per_s = (double)tally->n_requests / trial->seconds;
    trial->p50_us = tally_latency_us(tally, 0.5);
    trial->p99_us = tally_latency_us(tally, 0.99);
}

uint64_t trial_writer_keys(const struct bench_setup *setup, const struct cell *cell)
{
    return (uint64_t)ceil((double)cell->writer_keys_per_s * setup->seconds);
}

static struct gpu_stats read_card(struct engine *engine)
{
    struct gpu_stats card = {0};
    if (engine_gpu(engine))
        gpu_stats(engine_gpu(engine), &card);
    return card;
}

static struct counters read_counters(const struct target *target)
{
    struct counters now = {.cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID)};
    if (!target->engine)
        return now;
    now.n_launches = read_card(target->engine).n_launches;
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

/* A small client beside the timed one, to the same servers. */
static struct workload beside(const struct workload *timed)
{
    return (struct workload){
        .cell = {.kind = timed->cell.kind,
                 .error_rate = timed->cell.error_rate,
                 .form = cell_is_packed(&timed->cell) ? FORM_WIDTH : FORM_MULTI,
                 .n_connections = timed->target->n_ports,
                 .n_client_threads = 1},
        .target = timed->target,
        .checking = timed->checking};
}

/* A role that the cell does not have is left with no target. */
static void cast(const struct stage *stage, struct load *loads)
{
    const struct cell *cell = &stage->cell;
    struct workload *timed = &loads[ROLE_TIMED].workload;
    *timed = stage_workload(stage);
    if (cell->writer_keys_per_s) {
        struct workload *writer = &loads[ROLE_WRITER].workload;
        *writer = beside(timed);
        writer->cell.op = OP_ADD;
        writer->cell.batch_keys = min_u64(divide_up(cell->writer_keys_per_s, 1000), 65536);
        writer->cell.depth = 64;
        writer->range = (struct key_range){SYNTHETIC_FIRST_ADDED + stage->n_later_keys,
                                           trial_writer_keys(stage->setup, cell)};
        loads[ROLE_WRITER].limits.keys_per_s = cell->writer_keys_per_s;
    }
    if (cell->probe) {
        struct workload *probe = &loads[ROLE_PROBE].workload;
        *probe = beside(timed);
        probe->cell.form = FORM_SINGLE;
        probe->cell.batch_keys = probe->cell.depth = 1;
        probe->cell.present_share = cell->present_share;
        probe->range = synthetic_members(SHAPE_8_BYTES, stage->plan.n_members);
        probe->n_distinct_keys = PROBE_KEYS;
        loads[ROLE_PROBE].limits.keys_per_s = PROBES_PER_S;
    }
}

/* After adds, it also asks the server for a sample of the keys that it acknowledged. */
static enum status conclude(struct workload *done)
{
    enum status status = answers_conclude(done);
    if (status != STATUS_OK || !cell_adds(&done->cell))
        return status;
    struct load load = {.limits.max_requests = SAMPLE_REQUESTS, .workload = beside(done)};
    struct workload *sample = &load.workload;
    sample->range = workload_written(done);
    sample->copied_share = done->copied_share;
    sample->n_distinct_keys = SAMPLE_REQUESTS * SAMPLE_BATCH_KEYS;
    sample->cell.shape = done->cell.shape;
    sample->cell.present_share = 1;
    sample->cell.batch_keys = SAMPLE_BATCH_KEYS;
    sample->cell.depth = 2;
    cell_settle(&sample->cell);
    status = load_run_once(&load);
    return status == STATUS_OK ? status : fail_with(status, "after adds: %s", status_message());
}

static void note_figures(const struct stage *stage, const struct load *loads,
                         struct counters before, struct trial *trial)
{
    struct counters after = read_counters(&stage->target);
    const struct tally *tally = &loads[ROLE_TIMED].tally;
    trial_note_tally(trial, tally);
    if (tally->text_bytes > 0)
        *(stage->cell.shape == SHAPE_READS ? &trial->bases_per_s : &trial->text_bytes_per_s) =
            (double)tally->text_bytes / trial->seconds;

    uint64_t n_gpu_keys = after.n_gpu_keys - before.n_gpu_keys, clients_ns = 0;
    for (enum role role = 0; role < N_ROLES; role++)
        clients_ns += loads[role].tally.cpu_ns;
    trial->gpu_share = ratio(n_gpu_keys, n_gpu_keys + after.n_cpu_keys - before.n_cpu_keys);
    trial->keys_per_launch = ratio(n_gpu_keys, after.n_launches - before.n_launches);
    trial->passed_share = ratio(after.n_passed - before.n_passed, after.n_sieved - before.n_sieved);
    trial->client_cores = ratio(clients_ns, tally->elapsed_ns);
    if (stage->target.engine)
        trial->server_cores = ratio(max_u64(after.cpu_ns - before.cpu_ns, clients_ns) - clients_ns,
                                    tally->elapsed_ns);
    if (loads[ROLE_WRITER].workload.target)
        trial->writer_keys_per_s = tally_keys_per_s(&loads[ROLE_WRITER].tally);
    if (loads[ROLE_PROBE].workload.target) {
        trial->probe_p50_us = tally_latency_us(&loads[ROLE_PROBE].tally, 0.5);
        trial->probe_p99_us = tally_latency_us(&loads[ROLE_PROBE].tally, 0.99);
    }
}

static enum status run_loads(struct stage *stage, struct load *loads, struct trial *trial)
{
    uint64_t duration_ns = setup_duration_ns(stage->setup);
    enum status status = STATUS_OK;
    cast(stage, loads);
    for (struct load *load = loads; load < loads + N_ROLES && status == STATUS_OK; load++)
        status = load->workload.target ? load_open(load) : STATUS_OK;
    /* Writes would use up their keys. */
    if (status == STATUS_OK && !cell_writes(&stage->cell))
        status = load_run_for(&loads[ROLE_TIMED], duration_ns / LOAD_WARM_UP_DIVISOR);
    if (status != STATUS_OK)
        return status;

    struct counters before = read_counters(&stage->target);
    for (struct load *load = loads; load < loads + N_ROLES; load++) {
        load->limits.duration_ns = duration_ns;
        load_start(load);
    }
    if (stage->cell.backup)
        status = backups_run(stage, duration_ns, &trial->backup_bytes_per_s);
    for (struct load *load = loads; load < loads + N_ROLES; load++) {
        enum status result = load_finish(load);
        status = result == STATUS_OK ? status : result;
    }
    stage->n_later_keys += loads[ROLE_WRITER].workload.range.n_keys;
    if (status == STATUS_OK)
        note_figures(stage, loads, before, trial);
    for (struct load *load = loads; load < loads + N_ROLES && status == STATUS_OK; load++)
        status = load->workload.target ? conclude(&load->workload) : STATUS_OK;
    trial->false_positive_rate = loads[ROLE_TIMED].workload.false_positive_rate;
    return status;
}

/* A sieve's answers are not confirmed here, so they need only include the CPU's. */
static enum status run_kernel(const struct stage *stage, struct trial *trial)
{
    struct gpu_filter *placed = entry_gpu_filter(stage->target.entry);
    if (!placed || gpu_placement(placed) == PLACEMENT_CPU)
        return fail_with(STATUS_UNSUPPORTED, "the filter is not on the card");
    bool is_sieve = gpu_placement(placed) == PLACEMENT_SIEVE;
    struct workload workload = stage_workload(stage);
    workload.checking = is_sieve ? CHECK_AT_LEAST : CHECK_EXACT;
    size_t n_keys = workload.cell.batch_keys = workload.n_distinct_keys;
    uint8_t *bits = malloc(bitmap_bytes(n_keys));
    enum status status = bits ? workload_make(&workload) : fail_no_memory();
    if (status == STATUS_OK)
        status = gpu_measure_kernel(placed, workload.batches->keys.data, n_keys,
                                    stage->cell.form != FORM_DIGESTS, bits, &trial->keys_per_s);
    if (status == STATUS_OK)
        status = answers_check_bitmap(&workload, workload.batches, bits);
    if (status == STATUS_OK && !is_sieve)
        status = answers_conclude(&workload);
    trial->false_positive_rate = is_sieve ? NAN : workload.false_positive_rate;
    trial->gpu_share = 1;
    workload_free(&workload);
    free(bits);
    return status;
}

enum status trial_run(struct stage *stage, struct trial *trial)
{
    trial->n_members = (double)stage->plan.n_members;
    trial->fill_s = stage->fill_s;
    trial->fill_keys_per_s = trial->n_members / stage->fill_s;
    struct load loads[N_ROLES] = {0};
    struct bench_replica replica = {0};
    enum status status =
        stage->cell.replica ? replica_start(&replica, stage, &trial->copy_s) : STATUS_OK;
    if (status == STATUS_OK)
        status = stage->cell.path == PATH_KERNEL ? run_kernel(stage, trial)
                                                 : run_loads(stage, loads, trial);
    if (status == STATUS_OK && stage->cell.replica)
        status = replica_check(stage);
    daemon_stop(&replica.daemon);
    for (struct load *load = loads; load < loads + N_ROLES; load++)
        load_close(load);
    if (status != STATUS_OK || !stage->target.entry)
        return status;

    struct entry_info info;
    entry_info(&(struct access){.engine = stage->target.engine}, stage->target.entry, &info, NULL);
    trial->placement = gpu_placement_name(info.placement);
    trial->filter_bytes = (double)info.stats.table_bytes;
    trial->copy_bytes_per_s = cell_adds(&stage->cell) ? NAN : trial->filter_bytes / trial->copy_s;
    trial->card_bytes = (double)info.card_bytes;
    trial->place_s = cell_adds(&stage->cell) ? NAN : stage->place_s;

    /* The CPU takes over from a card that fails, and would be timed in its name. */
    struct gpu_stats card = read_card(stage->target.engine);
    return card.faulted ? fail_with(STATUS_GPU, "the card failed: %s", card.fault) : STATUS_OK;
}
