/* metrics_page.c: the figures that INFO shows too, and the histograms. */
#include "server/metrics_page.h"

#include <inttypes.h>

#include "engine/info.h"
#include "server/figures.h"

static void write_figure(void *page, const struct figure *figure)
{
    if (figure->metric_name)
        metrics_write_value(page, figure->metric_name, figure->help, figure->value);
}

static void write_histogram(struct buffer *page, const char *name, const char *engine,
                            const struct histogram *histogram, size_t first_bucket, double per_unit)
{
    uint64_t n_values = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        n_values += histogram->buckets[i];
        if (i >= first_bucket && i < HISTOGRAM_BUCKETS - 1)
            buffer_printf(page, "%s_bucket{engine=\"%s\",le=\"%.15g\"} %" PRIu64 "\n", name, engine,
                          (double)((uint64_t)1 << i) / per_unit, n_values);
    }
    buffer_printf(page, "%s_bucket{engine=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, engine,
                  n_values);
    buffer_printf(page, "%s_sum{engine=\"%s\"} %.17g\n", name, engine,
                  (double)histogram->sum / per_unit);
    buffer_printf(page, "%s_count{engine=\"%s\"} %" PRIu64 "\n", name, engine, n_values);
}

static void write_lookups(const struct lookup_stats *stats, struct buffer *page)
{
    const char *name = "filterd_lookup_keys_total";
    metrics_write_family(page, name, "counter", "Keys looked up.");
    buffer_printf(page, "%s{engine=\"cpu\"} %" PRIu64 "\n%s{engine=\"gpu\"} %" PRIu64 "\n", name,
                  (uint64_t)stats->cpu.keys.sum, name, (uint64_t)stats->gpu.keys.sum);

    name = "filterd_lookup_batch_keys";
    metrics_write_family(page, name, "histogram", "Keys in each batch of lookups.");
    write_histogram(page, name, "cpu", &stats->cpu.keys, 0, 1);
    write_histogram(page, name, "gpu", &stats->gpu.keys, 0, 1);

    enum { FIRST_LATENCY_BUCKET = 10 }; /* about a microsecond */
    name = "filterd_lookup_batch_duration_seconds";
    metrics_write_family(page, name, "histogram", "Time to answer each batch of lookups.");
    write_histogram(page, name, "cpu", &stats->cpu.latency_ns, FIRST_LATENCY_BUCKET, 1e9);
    write_histogram(page, name, "gpu", &stats->gpu.latency_ns, FIRST_LATENCY_BUCKET, 1e9);
}

void metrics_write_page(const struct metrics_source *source, struct buffer *page)
{
    metrics_write_family(page, "filterd_build_info", "gauge", "The version that is running.");
    buffer_printf(page, "filterd_build_info{version=\"" FILTERD_VERSION "\"} 1\n");
    metrics_write_value(page, "filterd_stale_files",
                        "Files of --load that the last reload could not read.",
                        source->n_stale_files);
    figures_each(source->server, source->engine, write_figure, page);
    write_lookups(engine_lookup_stats(source->engine), page);
    metrics_write_filters(source->engine, source->max_filters, page);
}
