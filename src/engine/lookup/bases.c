/* bases.c: the little that the host does for each record: one bit going in, and two counts out. */
#include "engine/lookup/bases.h"

#include "filter/simd/simd.h"

void bases_lay_out(struct base_feed *feed, unsigned span, size_t first_base, size_t n_bases,
                   char *bases, uint64_t *starts)
{
    const struct groups records = feed->records;
    size_t record = groups_find(records, first_base), n_rows = divide_up(n_bases, ROW_BASES);
    size_t n_carried = min_u64(first_base - groups_first_key(records, record), span - 1);
    memset(bases - ROW_BASES, 0, ROW_BASES - n_carried);
    memcpy(bases - n_carried, feed->last + sizeof feed->last - n_carried, n_carried);
    memcpy(feed->last, bases + n_bases - sizeof feed->last, sizeof feed->last);
    memset(bases + n_bases, 0, n_rows * ROW_BASES - n_bases);

    memset(starts - 1, 0, (n_rows + 1) * sizeof *starts);
    for (size_t at; (at = groups_first_key(records, ++record) - first_base) < n_bases;)
        starts[at / ROW_BASES] |= UINT64_C(1) << at % ROW_BASES;
}

void bases_count(const struct row_bits *rows, size_t first_base, size_t n_bases,
                 struct groups records, void *counts)
{
    size_t record = groups_find(records, first_base);
    simd_fastest()->count_rows(rows, first_base, n_bases,
                               records.offsets + (record + 1) * sizeof(uint32_t),
                               (char *)counts + record * GROUP_PAIR_BYTES);
}

/* Keys come in long runs, so each step takes one. It reads a word past the last bit. */
void bases_set_hits(struct row_bits *rows, size_t n_rows, const uint64_t *present)
{
    for (size_t i = 0, at = 0; i < n_rows; i++) {
        rows[i].hits = 0;
        for (uint64_t rest = rows[i].keys, run; rest; rest ^= run) {
            unsigned first = (unsigned)__builtin_ctzll(rest);
            run = rest & ~(rest + (UINT64_C(1) << first));
            uint64_t next = present[at / 64] >> at % 64 | present[at / 64 + 1] << 1
                                                                               << (63 - at % 64);
            rows[i].hits |= next << first & run;
            at += 64 - (unsigned)__builtin_clzll(run) - first;
        }
    }
}
