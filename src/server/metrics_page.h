/* metrics_page.h: the daemon's figures in Prometheus's text format. */
#pragma once

#include "server/server.h"

struct metrics_source {
    struct server *server;
    struct engine *engine;
    size_t max_filters;
    _Atomic size_t n_stale_files; /* that the last reload could not read */
};

/* Both append, and report a failure through the buffer. */
void metrics_write_page(const struct metrics_source *source, struct buffer *page);
void metrics_write_filters(struct engine *engine, size_t max_filters, struct buffer *page);

/* The lines that open a family of series. */
static inline void metrics_write_family(struct buffer *page, const char *name, const char *type,
                                        const char *help)
{
    buffer_printf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static inline void metrics_write_value(struct buffer *page, const char *name, const char *help,
                                       uint64_t value)
{
    bool is_counter = strcmp(strrchr(name, '_'), "_total") == 0;
    metrics_write_family(page, name, is_counter ? "counter" : "gauge", help);
    buffer_printf(page, "%s %llu\n", name, (unsigned long long)value);
}
