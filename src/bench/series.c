/* series.c: which cells can run, which ceilings each needs, and which of them bounds it. */
#include "bench/series.h"

#include <math.h>

#include "bench/corpus.h"
#include "bench/discard.h"
#include "bench/neighbour.h"
#include "bench/report.h"

struct series {
    const struct bench_setup *setup;
    const struct sweep *sweep;
    struct card_ceilings card;
    struct stage stage;
    struct trial trials[SWEEP_MAX_CELLS]; /* kept, so that later cells can reuse ceilings */
    double disk_bytes_per_s, log_bytes_per_key;
};

static bool same_traffic(const struct cell *a, const struct cell *b)
{
    return a->path == b->path && a->op == b->op && a->lend == b->lend && a->form == b->form &&
           a->shape == b->shape && a->batch_keys == b->batch_keys && a->depth == b->depth &&
           a->n_connections == b->n_connections && a->n_client_threads == b->n_client_threads &&
           a->size_bytes == b->size_bytes && a->capacity == b->capacity;
}

static enum status measure_tcp_ceiling(struct series *series, size_t index)
{
    const struct cell *cells = series->sweep->cells;
    double *ceiling = &series->trials[index].tcp_keys_per_s;
    for (size_t i = 0; i < index && isnan(*ceiling); i++)
        if (same_traffic(&cells[i], &cells[index]))
            *ceiling = series->trials[i].tcp_keys_per_s;
    return isnan(*ceiling) ? discard_measure(&series->stage, false, ceiling) : STATUS_OK;
}

static enum status measure_write_ceilings(struct series *series, size_t index)
{
    const struct cell *cell = &series->sweep->cells[index];
    struct trial *trial = &series->trials[index];
    enum status status = STATUS_OK;
    if (index > 0 && cells_agree(cell - 1, cell, SCOPE_FILTER))
        trial->insert_keys_per_s = series->trials[index - 1].insert_keys_per_s;
    if (isnan(trial->insert_keys_per_s) && (status = stage_clear(&series->stage)) == STATUS_OK)
        status = ceilings_measure_inserts(series->setup, cell, &trial->insert_keys_per_s,
                                          &series->log_bytes_per_key);
    if (status != STATUS_OK || cell->fsync != CELL_LOG_ALWAYS)
        return status;
    if (series->disk_bytes_per_s == 0)
        status = ceilings_measure_disk(series->setup, &series->disk_bytes_per_s);
    trial->disk_bytes_per_s = series->disk_bytes_per_s;
    trial->disk_keys_per_s = series->disk_bytes_per_s / series->log_bytes_per_key;
    if (cell->op == OP_ADD_GROUPS) /* copies are not logged */
        trial->disk_keys_per_s /= 1 - cell->present_share;
    return status;
}

/* fmin() passes over what was not measured. */
static double lowest_ceiling(const struct series *series, const struct cell *cell,
                             const struct trial *trial)
{
    if (series->setup->no_ceilings)
        return NAN;
    if (cell->path == PATH_KERNEL)
        return series->card.random_reads_per_s;
    bool crosses_bus = trial->gpu_share > 0.5 && cell_is_packed(cell);
    double card_keys_per_s =
        cell->shape == SHAPE_READS ? series->card.random_reads_per_s : series->card.pcie_keys_per_s;
    return fmin(fmin(fmin(trial->tcp_keys_per_s, trial->tls_keys_per_s), trial->disk_keys_per_s),
                crosses_bus ? card_keys_per_s : NAN);
}

/* Room for the writers of all cells that will use the filter. */
static uint64_t n_spare_keys(const struct series *series, size_t index)
{
    const struct cell *cell = &series->sweep->cells[index];
    uint64_t n_keys = 0;
    for (size_t i = index; i < series->sweep->n_cells; i++)
        if (cells_share_filter(cell, &series->sweep->cells[i]))
            n_keys += trial_writer_keys(series->setup, &series->sweep->cells[i]);
    return n_keys;
}

static enum status run_cell(struct series *series, size_t index)
{
    const struct cell *cell = &series->sweep->cells[index];
    struct trial *trial = &series->trials[index];
    if (cell->neighbour || cell->corpus) {
        enum status status = stage_clear(&series->stage);
        return status == STATUS_OK
                   ? (cell->corpus ? corpus_run : neighbour_run)(series->setup, cell, trial)
                   : status;
    }
    bool wants_ceilings = !series->setup->no_ceilings && !setup_is_remote(series->setup);
    enum status status =
        wants_ceilings && cell_adds(cell) ? measure_write_ceilings(series, index) : STATUS_OK;
    if (status == STATUS_OK && wants_ceilings &&
        (cell->backup || (cell->replica && !cell_adds(cell))))
        status = ceilings_measure_disk(series->setup, &trial->disk_bytes_per_s);
    if (status == STATUS_OK)
        status = stage_prepare(&series->stage, cell, n_spare_keys(series, index));
    if (status == STATUS_OK)
        status = trial_run(&series->stage, trial);
    if (status == STATUS_OK && cell->restart)
        status = stage_restart(&series->stage, &trial->replay_bytes_per_s,
                               &trial->disk_read_bytes_per_s);
    if (status == STATUS_OK && wants_ceilings && cell_has_socket(cell) && cell_is_packed(cell) &&
        !cell_writes(cell)) {
        if (cell->tls)
            status = discard_measure(&series->stage, true, &trial->tls_keys_per_s);
        if (status == STATUS_OK)
            status = measure_tcp_ceiling(series, index);
    }
    trial->ceiling_keys_per_s = lowest_ceiling(series, cell, trial);
    return status;
}

static enum status run_cells(struct series *series, struct report *report)
{
    size_t n_ran = 0, n_failed = 0;
    for (size_t i = 0; i < series->sweep->n_cells && !*series->setup->interrupted; i++) {
        const struct cell *cell = &series->sweep->cells[i];
        trial_reset(&series->trials[i]);
        enum status status =
            cell_check(cell, setup_is_remote(series->setup), series->card.is_usable);
        if (status == STATUS_OK)
            status = run_cell(series, i);
        if (status == STATUS_OK) {
            report_trial(report, cell, &series->trials[i]);
            n_ran++;
            continue;
        }
        bool is_skipped = status == STATUS_UNSUPPORTED || status == STATUS_NO_MEMORY;
        report_no_trial(report, cell, is_skipped ? "skipped" : "failed", status_message());
        n_failed += !is_skipped;
    }
    enum status status = stage_clear(&series->stage);
    if (n_failed > 0)
        return fail_with(STATUS_SERVER, "%zu of %zu cases failed", n_failed, n_ran + n_failed);
    if (*series->setup->interrupted)
        return fail_with(STATUS_BUSY, "interrupted");
    return n_ran > 0 ? status : fail_with(STATUS_UNSUPPORTED, "no case could run");
}

enum status series_run(const struct bench_setup *setup, const struct sweep *sweep, bool as_json)
{
    struct series series = {.setup = setup, .sweep = sweep, .stage.setup = setup};
    bool may_use_card = false;
    for (size_t i = 0; i < sweep->n_cells; i++)
        may_use_card |= sweep->cells[i].engine != ENGINE_CPU && !setup_is_remote(setup);
    uint64_t filter_bytes = sweep->base.size_bytes ? sweep->base.size_bytes : GiB;
    enum status status =
        may_use_card ? ceilings_measure_card(setup, filter_bytes, &series.card) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    series.stage.has_card = series.card.is_usable;

    struct report report = {.table = as_json ? stderr : stdout, .base = &sweep->base};
    report_begin(&report, setup, &series.card);
    status = run_cells(&series, &report);
    enum status printed = report_end(&report, as_json ? stdout : NULL);
    return printed == STATUS_OK ? status : printed;
}
