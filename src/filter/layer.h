/* layer.h: the shape of one table of a filter. C and CUDA both compile this. */
#pragma once

#include <stdbool.h>

#include "base/mix.h"

enum filter_kind { FILTER_BLOOM, FILTER_CUCKOO, FILTER_STATIC }; /* stored: append only */

enum { LINE_BYTES = 64 }; /* tables are aligned to lines, and a whole number of them long */

struct layer_shape {
    uint64_t n_cells;    /* Bloom: blocks in each stage. Cuckoo: buckets. Static: 128 slots */
    uint64_t reciprocal; /* cuckoo: (2^64 - 1) / n_cells, which spares a division */
    uint8_t kind;        /* enum filter_kind */
    /* Three stored bytes, which each layout names for itself. */
    union {
        uint8_t n_stages;  /* Bloom */
        uint8_t n_columns; /* static */
    };
    union {
        uint8_t tag_bits;   /* cuckoo: 8, 16 or 32 */
        uint8_t wide_steps; /* static: how many shards in 256 have one more column */
    };
    union {
        uint8_t pair_bits; /* cuckoo: how many low bits of a tag choose its other bucket */
        uint8_t shuffle;   /* static: 0, unless digests had to be mixed to fill shards evenly */
    };
    uint32_t salt; /* see shape_salt(); 0 in a filter that was stored before there were any */
};

/* Unsalted, a key has the same neighbours and the same bits in tables of any size, so an absent key
 * that passes one filter tends to pass the next. Equal shapes get equal salts, and so can merge. */
HOST_DEVICE uint32_t shape_salt(const struct layer_shape *shape)
{
    uint64_t widths = (uint64_t)shape->tag_bits << 8 | shape->n_stages;
    return (uint32_t)mix64(mix64(shape->n_cells) + widths) | UINT32_C(1) << 31;
}

/* A clue is what a sieve learnt of a key that it passed, and spares the host some of its reads.
 * It is under 128. Bloom: how many stages passed whole. Static: how many planes did. Cuckoo: which
 * bucket alone may hold the key. */
enum { CLUE_NONE, CLUE_FIRST_BUCKET, CLUE_OTHER_BUCKET };

/* A layer or its sieve. A Bloom sieve has one stage, and a cuckoo sieve has 8-bit tags. */
struct table_view {
    const void *table;
    struct layer_shape shape;
    uint64_t fold; /* Bloom: how many of the shape's blocks share one of the table's */
};
