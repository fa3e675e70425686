/* measure.h: the card's ceilings, and the kernel's rate with nothing to feed it.
 *
 * Each blocks, gives the median of several runs, and means little unless the card is idle. */
#pragma once

#include "gpu/gpu.h"

/* A kernel that only reads 8-byte keys from pinned memory and writes a bit back for each. */
enum status gpu_measure_pcie(struct gpu *gpu, double *keys_per_s);

/* 64-byte reads at random over `size_bytes` of card memory, which must be free. */
enum status gpu_measure_random_reads(struct gpu *gpu, uint64_t size_bytes, double *reads_per_s);

/* Lookups in a settled filter, with `words` copied to the card beforehand; 2^24 or more fill it.
 * `bits` gets the card's answers, which for PLACEMENT_SIEVE are not confirmed. */
enum status gpu_measure_kernel(struct gpu_filter *placed, const uint64_t *words, size_t n_keys,
                               enum job_input input, uint8_t *bits, double *keys_per_s);
