/* probe.h: where a key's equation lies in a static table. C and CUDA both compile this.
 *
 * The table is a ribbon filter (Dillinger and Walzer, 2021). Each slot has a bit in each column. A
 * key picks some of 64 neighbouring slots, and is present if in every column their bits add up,
 * modulo 2, to that bit of its fingerprint. So a column halves the rate, and any leading columns
 * are a filter by themselves.
 *
 *   unit    16 slots. A key's window is four units
 *   shard   2,048 units that are solved together, under a seed of their own. The last takes what is
 *           left over too. The first shards are wide: they have one more column
 *   plane   four columns, or fewer in the last. For each unit it has 16 bits, a lane, of each
 *
 * A table is a byte for each shard's seed, padded to a line; the planes; and 8 spare bytes. */
#pragma once

#include "filter/layer.h"

enum {
    RIBBON_UNIT_SLOTS = 16,
    RIBBON_WINDOW_UNITS = 4,
    RIBBON_CELL_UNITS = 8, /* one line of a full plane */
    RIBBON_SHARD_UNITS = 2048,
    RIBBON_LANES = 4,
    RIBBON_MAX_COLUMNS = 64,
    RIBBON_WIDE_STEPS = 256,
    RIBBON_NO_KEYS = 0, /* as a seed */
};

#define RIBBON_LOW_BITS UINT64_C(0x0001000100010001) /* of the lanes of a word */

/* A shape, in this layout's words. */
struct ribbon {
    uint64_t n_units, n_shards, n_wide_units;
    uint64_t salt;
    unsigned n_columns, shuffle;
};

HOST_DEVICE struct ribbon ribbon_of(const struct layer_shape *shape)
{
    struct ribbon ribbon;
    ribbon.n_units = shape->n_cells * RIBBON_CELL_UNITS;
    ribbon.n_shards = ribbon.n_units / RIBBON_SHARD_UNITS + (ribbon.n_units < RIBBON_SHARD_UNITS);
    ribbon.n_wide_units =
        ribbon.n_shards * shape->wide_steps / RIBBON_WIDE_STEPS * RIBBON_SHARD_UNITS;
    ribbon.salt = shape->salt;
    ribbon.n_columns = shape->n_columns;
    ribbon.shuffle = shape->shuffle;
    return ribbon;
}

/* Without a shuffle, shards follow the order of digests. */
HOST_DEVICE uint64_t ribbon_shard(const struct ribbon *ribbon, uint64_t digest)
{
    uint64_t hash = ribbon->shuffle ? mix64(digest + ribbon->shuffle * MIX_GOLDEN) : digest;
    uint64_t shard = multiply_high(hash, ribbon->n_units) / RIBBON_SHARD_UNITS;
    return shard < ribbon->n_shards ? shard : ribbon->n_shards - 1;
}

/* Takes the shard past the last too. */
HOST_DEVICE uint64_t ribbon_first_unit(const struct ribbon *ribbon, uint64_t shard)
{
    return shard < ribbon->n_shards ? shard * RIBBON_SHARD_UNITS : ribbon->n_units;
}

/* How many planes have all their lanes where the key lies. */
HOST_DEVICE unsigned ribbon_clue(const struct layer_shape *shape, uint64_t digest)
{
    struct ribbon ribbon = ribbon_of(shape);
    bool is_wide = ribbon_shard(&ribbon, digest) * RIBBON_SHARD_UNITS < ribbon.n_wide_units;
    return (ribbon.n_columns + is_wide) / RIBBON_LANES;
}

struct ribbon_row {
    uint64_t unit;        /* the window's first */
    uint64_t picks;       /* a bit for each of its slots */
    uint64_t fingerprint; /* bit 16 * lane + plane is for that column */
};

HOST_DEVICE struct ribbon_row ribbon_row_of(const struct ribbon *ribbon, uint64_t shard,
                                            uint64_t seed, uint64_t digest)
{
    uint64_t first = shard * RIBBON_SHARD_UNITS;
    uint64_t n_starts = ribbon_first_unit(ribbon, shard + 1) - first - (RIBBON_WINDOW_UNITS - 1);
    struct ribbon_row row;
    row.picks = mix64(digest + (ribbon->salt << 8 | seed) * MIX_GOLDEN);
    row.unit = first + ((row.picks * MIX_GOLDEN >> 32) * n_starts >> 32);
    row.fingerprint = mix64(row.picks);
    return row;
}

HOST_DEVICE unsigned ribbon_n_planes(const struct ribbon *ribbon)
{
    return (ribbon->n_columns + (ribbon->n_wide_units > 0) + RIBBON_LANES - 1) / RIBBON_LANES;
}

HOST_DEVICE uint64_t ribbon_plane_at(const struct ribbon *ribbon, unsigned plane)
{
    uint64_t seed_bytes = (ribbon->n_shards + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
    return seed_bytes + plane * ribbon->n_units * sizeof(uint64_t);
}

/* A unit's lanes in one plane. The next unit of the shard follows at once. */
struct ribbon_place {
    uint64_t at;      /* in bytes */
    unsigned n_lanes; /* 0 in a plane that only wide shards have */
};

HOST_DEVICE struct ribbon_place ribbon_full_place(const struct ribbon *ribbon, unsigned plane,
                                                  uint64_t unit)
{
    struct ribbon_place place = {ribbon_plane_at(ribbon, plane) + unit * sizeof(uint64_t),
                                 RIBBON_LANES};
    return place;
}

/* In the plane after those that are full in every shard. */
HOST_DEVICE struct ribbon_place ribbon_last_place(const struct ribbon *ribbon, uint64_t unit)
{
    unsigned n_narrow = ribbon->n_columns % RIBBON_LANES;
    bool is_wide = unit < ribbon->n_wide_units;
    uint64_t lane = unit * n_narrow + (is_wide ? unit : ribbon->n_wide_units);
    struct ribbon_place place = {ribbon_plane_at(ribbon, ribbon->n_columns / RIBBON_LANES) +
                                     lane * sizeof(uint16_t),
                                 n_narrow + is_wide};
    return place;
}

HOST_DEVICE struct ribbon_place ribbon_place_of(const struct ribbon *ribbon, unsigned plane,
                                                uint64_t unit)
{
    return plane < ribbon->n_columns / RIBBON_LANES ? ribbon_full_place(ribbon, plane, unit)
                                                    : ribbon_last_place(ribbon, unit);
}

HOST_DEVICE uint64_t ribbon_table_bytes(const struct layer_shape *shape)
{
    struct ribbon ribbon = ribbon_of(shape);
    uint64_t end = ribbon_last_place(&ribbon, ribbon.n_units).at;
    return (end + sizeof(uint64_t) + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

/* Keeps the picked slots of the window's `index`th unit, in every lane. */
HOST_DEVICE uint64_t ribbon_mask(uint64_t picks, unsigned index)
{
    /* A 64-bit product would cost the kernel a seventh of its rate. */
    uint32_t twice = (uint32_t)(picks >> RIBBON_UNIT_SLOTS * index & 0xFFFF) * 0x10001;
    return (uint64_t)twice << 32 | twice;
}

/* From the XOR of a window's masked units: sets the low bit of each lane whose sum is wrong. */
HOST_DEVICE uint64_t ribbon_errors(uint64_t picked, uint64_t fingerprint, unsigned plane,
                                   unsigned n_lanes)
{
    picked ^= picked >> 8;
    picked ^= picked >> 4;
    picked ^= picked >> 2;
    picked ^= picked >> 1;
    uint64_t lanes = n_lanes ? RIBBON_LOW_BITS >> RIBBON_UNIT_SLOTS * (RIBBON_LANES - n_lanes) : 0;
    return (picked ^ fingerprint >> plane) & lanes;
}
