/* metrics_filters.c: series for single filters. A catalog may hold millions, so a scrape counts
 * them all in one pass and keeps only those nearest a limit, which are the ones to alert on. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "engine/catalog/catalog.h"
#include "engine/info.h"
#include "server/metrics_page.h"

enum { MAX_LABEL_BYTES = 200, LABEL_END_BYTES = sizeof "%NN%~0123456789abcdef" };

/* X(name after filterd_filter_, value from `info`, help) */
#define FILTER_GAUGES(X)                                                                           \
    X(keys, info->stats.n_keys, "Keys added, less those deleted.")                                 \
    X(capacity_keys, info->stats.capacity, "Keys that its present layers are sized for.")          \
    X(fill_ratio, info->stats.fill, "Share of that capacity in use.")                              \
    X(estimated_error_ratio, info->stats.estimated_error_rate,                                     \
      "Estimated share of absent keys reported present.")                                          \
    X(target_error_ratio, info->spec.error_rate, "The error rate that was asked for.")             \
    X(growable, info->spec.expansion > 0, "1 if it adds layers as it fills.")                      \
    X(layers, info->stats.n_layers, "Its layers.")                                                 \
    X(memory_bytes, info->stats.host_bytes, "Host memory that it takes.")                          \
    X(gpu_memory_bytes, info->card_bytes, "Card memory that it takes.")                            \
    X(sieve_passed_ratio, info->passed_share, "Share of keys that its sieve left to the host.")

#define GAUGE_ROW(name, value, help) {"filterd_filter_" #name, help},
static const struct {
    const char *name, *help;
} gauges[] = {FILTER_GAUGES(GAUGE_ROW)};

struct row {
    double urgency; /* 1 at the filter's error rate or, if it cannot grow, at its capacity */
    char label[MAX_LABEL_BYTES + LABEL_END_BYTES];
    const char *kind, *placement;
    bool read_only;
    double values[COUNT_OF(gauges)];
};

struct survey {
    struct engine *engine;
    size_t max_rows;
    struct buffer rows; /* up to twice max_rows, between two calls of keep_most_urgent() */
    uint64_t n_filters, n_past_rate, n_lost;
};

/* Percent-encodes, so that any bytes give valid UTF-8 and no two names give one label. A long name
 * is cut, and ends in "%~" and its hash. */
static void make_label(struct bytes name, char *label)
{
    size_t i = 0, used = 0;
    for (; i < name.size && used < MAX_LABEL_BYTES; i++) {
        unsigned char byte = (unsigned char)name.data[i];
        if (byte >= ' ' && byte <= '~' && !strchr("%\"\\", byte))
            label[used++] = (char)byte;
        else
            used += (size_t)snprintf(label + used, sizeof "%NN", "%%%02X", byte);
    }
    label[used] = '\0';
    if (i < name.size)
        snprintf(label + used, LABEL_END_BYTES - 2, "%%~%016" PRIx64,
                 (uint64_t)XXH3_64bits(name.data, name.size));
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    if (a->urgency != b->urgency)
        return a->urgency > b->urgency ? -1 : 1;
    return strcmp(a->label, b->label);
}

static size_t keep_most_urgent(struct survey *survey)
{
    size_t n_rows = survey->rows.size / sizeof(struct row);
    if (n_rows > 0)
        qsort(survey->rows.data, n_rows, sizeof(struct row), compare_rows);
    n_rows = min_u64(n_rows, survey->max_rows);
    survey->rows.size = n_rows * sizeof(struct row);
    return n_rows;
}

static struct row make_row(struct bytes name, const struct entry_info *info)
{
#define GAUGE_VALUE(name, value, help) (double)(value),
    struct row row = {.urgency = info->stats.estimated_error_rate / info->spec.error_rate,
                      .kind = filter_kind_name(info->spec.kind),
                      .placement = gpu_placement_name(info->placement),
                      .read_only = info->read_only,
                      .values = {FILTER_GAUGES(GAUGE_VALUE)}};
    if (info->spec.expansion == 0 && info->stats.fill > row.urgency)
        row.urgency = info->stats.fill;
    make_label(name, row.label);
    return row;
}

static void visit_filter(void *context, struct bytes name, struct entry *entry)
{
    struct survey *survey = context;
    if (entry_check_sound(entry) != STATUS_OK) {
        survey->n_lost++;
        return;
    }
    struct entry_info info;
    entry_info(&(struct access){.engine = survey->engine}, entry, &info, NULL);
    survey->n_filters++;
    survey->n_past_rate += info.stats.estimated_error_rate > info.spec.error_rate;
    struct row row = make_row(name, &info);
    buffer_append(&survey->rows, &row, sizeof row);
    if (survey->rows.size > 2 * survey->max_rows * sizeof row)
        keep_most_urgent(survey);
}

void metrics_write_filters(struct engine *engine, size_t max_filters, struct buffer *page)
{
    struct survey survey = {.engine = engine, .max_rows = max_filters};
    engine_each(&(struct access){.engine = engine}, visit_filter, &survey);
    size_t n_rows = keep_most_urgent(&survey);
    const struct row *rows = (const void *)survey.rows.data;

    metrics_write_value(page, "filterd_filters_past_rate",
                        "Filters whose estimated error rate is above their target.",
                        survey.n_past_rate);
    metrics_write_value(page, "filterd_filters_lost",
                        "Filters lost to damage, and not yet dropped or replaced.", survey.n_lost);
    metrics_write_value(page, "filterd_filters_omitted",
                        "Filters with no series of their own, because of --metrics-filters.",
                        survey.n_filters - n_rows);
    metrics_write_family(page, "filterd_filter_info", "gauge", "Its kind, and where it is served.");
    for (size_t i = 0; i < n_rows; i++)
        buffer_printf(page,
                      "filterd_filter_info{filter=\"%s\",kind=\"%s\",placement=\"%s\","
                      "read_only=\"%d\"} 1\n",
                      rows[i].label, rows[i].kind, rows[i].placement, rows[i].read_only);
    for (size_t gauge = 0; gauge < COUNT_OF(gauges); gauge++) {
        metrics_write_family(page, gauges[gauge].name, "gauge", gauges[gauge].help);
        for (size_t i = 0; i < n_rows; i++)
            buffer_printf(page, "%s{filter=\"%s\"} %.15g\n", gauges[gauge].name, rows[i].label,
                          rows[i].values[gauge]);
    }
    page->failed |= survey.rows.failed;
    buffer_free(&survey.rows);
}
