/* spool.h: any number of digests in, the distinct ones out, in little memory.
 *
 * What outgrows 16 MiB goes to a temporary file, at most 8 bytes a digest, that has no name and so
 * outlives no failure or signal. One thread makes the calls, in the order below. */
#pragma once

#include "filter/bulk.h"

enum { SPOOL_PARTS = 256 };

struct spool;

/* The file will be in the folder of `beside_path`, which is borrowed. Dropping repeats is slower
 * if `bytes_per_digest`, the memory that it may use, is under 1.3. */
enum status spool_new(const char *beside_path, double bytes_per_digest, struct spool **out);
void spool_free(struct spool *spool); /* NULL is fine */

enum status spool_add(struct spool *spool, const uint64_t *digests, size_t n_digests);

/* Runs on all cores. */
enum status spool_drop_repeats(struct spool *spool, uint64_t *n_distinct);

/* As the visit of a digest_source with SPOOL_PARTS ranges. It runs on all cores. */
enum status spool_visit(const struct spool *spool, struct digest_range range, digests_fn *visit,
                        void *context);
