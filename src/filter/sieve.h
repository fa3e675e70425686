/* sieve.h: a smaller table that passes every key of a layer and few others. Pure functions.
 *
 * Its layout says how it is made. Table line i feeds sieve line i / fold, unless the sieve is
 * trimmed: its table then never changes. */
#pragma once

#include "filter/filter.h"

struct sieve {
    uint64_t fold;
    uint64_t n_source_lines; /* table lines from here on feed nothing */
    uint64_t n_lines, size_bytes;
    struct table_view view; /* how to probe it, but for the address */
    bool is_trimmed;
};

/* `fold` is 1 or more, and a layout may choose its own. One with no sieve gives the whole table.
 * Needs no table, so it takes a layer from filter_plan() too. */
struct sieve sieve_of(const struct layer *layer, uint64_t fold);

/* Whether its layout can trim a sieve to any size, and the largest such within `max_bytes`, or else
 * the least. */
bool sieve_can_trim(const struct layer *layer);
struct sieve sieve_within(const struct layer *layer, uint64_t max_bytes);

/* For a copy at `table`: of the sieve, or of the whole layer if sieve->fold is 0. */
struct table_view sieve_view(const struct layer *layer, const struct sieve *sieve,
                             const void *table);

/* The share of absent keys expected to pass when the layer holds `n_keys`. */
double sieve_pass_share(const struct layer *layer, const struct sieve *sieve, uint64_t n_keys);

void sieve_fold(const struct layer *layer, const struct sieve *sieve, uint64_t first_line,
                uint64_t n_lines, void *out); /* sieve_derive(), where that is no copy */

/* Computes lines of the sieve, or of the layer if sieve->fold is 0. `out` needs no alignment.
 * Inline, since a patch calls it for every line. */
static inline void sieve_derive(const struct layer *layer, const struct sieve *sieve,
                                uint64_t first_line, uint64_t n_lines, void *out)
{
    if (sieve->fold > 1 || sieve->is_trimmed)
        sieve_fold(layer, sieve, first_line, n_lines, out);
    else
        memcpy(out, (const char *)layer->table + first_line * LINE_BYTES, n_lines * LINE_BYTES);
}

/* False if the table line feeds none. */
static inline bool sieve_line_fed_by(const struct sieve *sieve, uint64_t table_line,
                                     uint64_t *sieve_line)
{
    *sieve_line = table_line / sieve->fold;
    return table_line < sieve->n_source_lines;
}
