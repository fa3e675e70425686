/* sieve.c: deriving a sieve from its layer's table. */
#include "filter/sieve.h"

#include <assert.h>

#include "filter/layout.h"

struct sieve sieve_of(const struct layer *layer, uint64_t fold)
{
    assert(fold >= 1);
    const struct layout *layout = layout_of(layer->shape.kind);
    struct sieve sieve = {.fold = 1,
                          .n_source_lines = layer->size_bytes / LINE_BYTES,
                          .view = {.shape = layer->shape, .fold = 1}};
    if (layout->plan_sieve)
        layout->plan_sieve(&sieve, fold);
    sieve.n_lines = divide_up(sieve.n_source_lines, sieve.fold);
    sieve.size_bytes = sieve.n_lines * LINE_BYTES;
    return sieve;
}

bool sieve_can_trim(const struct layer *layer)
{
    return layout_of(layer->shape.kind)->trim_sieve;
}

struct sieve sieve_within(const struct layer *layer, uint64_t max_bytes)
{
    struct sieve sieve = {
        .fold = 1, .view = {.shape = layer->shape, .fold = 1}, .is_trimmed = true};
    layout_of(layer->shape.kind)->trim_sieve(&sieve, max_bytes);
    sieve.n_lines = sieve.size_bytes / LINE_BYTES;
    return sieve;
}

struct table_view sieve_view(const struct layer *layer, const struct sieve *sieve,
                             const void *table)
{
    return sieve->fold ? (struct table_view){table, sieve->view.shape, sieve->view.fold}
                       : (struct table_view){table, layer->shape, 1};
}

double sieve_pass_share(const struct layer *layer, const struct sieve *sieve, uint64_t n_keys)
{
    double crowding = (double)min_u64(sieve->view.fold, layer->shape.n_cells);
    return layout_of(layer->shape.kind)->rate(&sieve->view.shape, (double)n_keys * crowding);
}

void sieve_fold(const struct layer *layer, const struct sieve *sieve, uint64_t first_line,
                uint64_t n_lines, void *out)
{
    assert(first_line <= sieve->n_lines && n_lines <= sieve->n_lines - first_line);
    if (sieve->is_trimmed) {
        layout_of(layer->shape.kind)->trim_lines(layer, sieve, first_line, n_lines, out);
        return;
    }
    uint64_t first = min_u64(first_line * sieve->fold, sieve->n_source_lines);
    uint64_t n_sources = min_u64(n_lines * sieve->fold, sieve->n_source_lines - first);
    const char *from = (const char *)layer->table + first * LINE_BYTES;
    layout_of(layer->shape.kind)->fold_lines(from, n_sources, sieve->fold, out);
}
