/* bases.h: records of bases on their way through slabs, uncut. Pure functions.
 *
 * A lookup's bases are numbered as its records' offsets are, and go in parts that may start and end
 * anywhere. A part is laid out as: a row that ends with the bases before it | its own | padding. */
#pragma once

#include "engine/lookup/groups.h"
#include "filter/keys/kmer.h"
#include "kernels/job.h"

/* What one part leaves for the next. Parts are laid out in order. */
struct base_feed {
    struct groups records;
    char last[KMER_MAX_SPAN];
};

/* Makes a part of the `n_bases` at `bases`, which start a row. `starts` is that row's word. */
void bases_lay_out(struct base_feed *feed, unsigned span, size_t first_base, size_t n_bases,
                   char *bases, uint64_t *starts);

/* Adds a part's hits and keys to the pair of uint32 that `counts` has for each record. */
void bases_count(const struct row_bits *rows, size_t first_base, size_t n_bases,
                 struct groups records, void *counts);

/* `present` has a bit for each key of the rows, in order. */
void bases_set_hits(struct row_bits *rows, size_t n_rows, const uint64_t *present);
