/* rows.h: the part of body.h that counts each record's bits in the answers to its bases. */
#pragma once

#include "kernels/job.h"

/* Of the first `n_bits`, 1 to 64: hits in the low half and keys in the high, as a reply has them.
 */
LOOP_PART uint64_t row_counts(struct row_bits row, size_t n_bits)
{
    return (uint64_t)__builtin_popcountll(row.hits << (64 - n_bits)) |
           (uint64_t)__builtin_popcountll(row.keys << (64 - n_bits)) << 32;
}

/* A record's counts are the difference of two running sums, so no branch depends on its length. */
LOOP_ENTRY void count_rows(const struct row_bits *rows, size_t first_base, size_t n_bases,
                           const char *ends, char *counts)
{
    enum { STEP_ROWS = 256, STEP_BASES = STEP_ROWS * ROW_BASES };
    for (size_t done = 0; done < n_bases; done += STEP_BASES, rows += STEP_ROWS) {
        size_t n_step = min_u64(n_bases - done, STEP_BASES), first = first_base + done;
        uint64_t before[STEP_ROWS], sum = 0, counted = 0;
        for (size_t i = 0; i < divide_up(n_step, ROW_BASES); i++) {
            __builtin_prefetch(rows + i + STEP_ROWS, 0, 2); /* the card wrote them */
            before[i] = sum;
            sum += row_counts(rows[i], ROW_BASES);
        }
        for (;; ends += sizeof(uint32_t), counts += sizeof(uint64_t)) {
            size_t end = min_u64(load_u32(ends) - first, n_step), row = (end - 1) / ROW_BASES;
            if (end == 0) /* it ended with the last step */
                continue;
            sum = before[row] + row_counts(rows[row], end - row * ROW_BASES);
            store_u64(counts, load_u64(counts) + sum - counted);
            counted = sum;
            if (end == n_step)
                break;
        }
    }
}
