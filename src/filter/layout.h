/* layout.h: one kind of filter, as a table of functions. Each folder here but foreign/, keys/ and
 * simd/ fills in one. What a layout cannot do is NULL or false.
 *
 * Call it once a batch. Filters are in state.h, and writes in progress in change.h. */
#pragma once

#include "filter/effects.h"
#include "filter/sieve.h"

enum { LAYOUT_MAX_KEY_LINES = 33 };

struct line_span {
    uint64_t first, last;
};

struct change;
struct chunk_bits;
struct digest_source;
struct effect_row;
struct group_run;
struct merge;
struct parallel_writes;
struct simd;

/* A filter for tests to try. A layout's samples together take every path through its kernel. */
struct layout_sample {
    const char *name; /* NULL ends a list */
    double error_rate;
    uint8_t tag_bits;
    bool layered, sieved;
};

struct layout {
    const char *name, *title; /* in commands, and in sentences */
    const char *stored_name;  /* in files: under 24 bytes, and never changed */
    const struct layout_sample *samples;
    bool has_tags, has_windows;
    bool counts_copies; /* its layers have copy counts (copies.h) beside their tables */

    /* ---- Shapes ---- */

    /* Sets the shape, size and capacity of the layer to follow `index` others. See plan.h. */
    enum status (*plan)(const struct filter_spec *spec, struct layer_state *const *layers,
                        size_t index, struct layer *out);
    /* Whether a stored shape and capacity are possible, and safe to probe whatever the table holds.
     * If so, it sets the size. n_cells is 1 to 2^50, and `previous` NULL for a first layer. */
    bool (*validate)(struct layer *layer, const struct layer *previous);
    /* The share of absent keys that pass, digest collisions aside. */
    double (*rate)(const struct layer_shape *shape, double n_keys);
    void (*add_stats)(const struct layer_state *state, struct filter_stats *stats); /* its counts */

    /* ---- Reading ---- */

    /* At most CHUNK_KEYS keys. `passed` starts zeroed. */
    void (*query)(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed);
    /* The same for keys that a sieve of this very table passed, with a clue (layer.h) for each. */
    void (*confirm)(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                    const uint8_t *clues, size_t n_keys, struct chunk_bits *passed);
    uint64_t (*count)(const struct filter *filter, uint64_t digest); /* if it counts copies */
    /* Lists every line that may decide a lookup or a count of the key. */
    size_t (*probed_lines)(const struct layer_shape *shape, uint64_t digest,
                           struct line_span *spans);
    /* Lists lines that suffice to find a key, and what each might hold for it to be found. */
    size_t (*key_lines)(const struct table_view *view, uint64_t digest, uint64_t *lines,
                        char (*planted)[LINE_BYTES]);
    /* Narrows `sieve`, which starts as the whole table. */
    void (*plan_sieve)(struct sieve *sieve, uint64_t fold);
    /* Makes a line of each `fold` of `lines`, and one of any that are left. `fold` is 2 or more. */
    void (*fold_lines)(const char *lines, uint64_t n_lines, uint64_t fold, char *out);
    /* In place of those two, for a table that never changes: a sieve that can have any size. */
    void (*trim_sieve)(struct sieve *sieve, uint64_t max_bytes);
    void (*trim_lines)(const struct layer *layer, const struct sieve *sieve, uint64_t first_line,
                       uint64_t n_lines, char *out);

    /* ---- Writing. As in filter.h, with the answers and *n_applied zeroed. ---- */

    uint64_t (*room)(const struct filter *filter); /* call it as growth_room() */
    unsigned (*write_threads)(const struct filter *filter, size_t n_keys); /* may be NULL */
    enum status (*add)(struct change *change, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
    enum status (*add_whole)(struct change *change, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new);
    /* A faster way to take the next groups of groups.h. It may take none, and cannot fail. */
    void (*add_groups)(struct change *change, struct group_run *run);
    enum status (*delete_keys)(struct change *change, const uint64_t *digests, size_t n_keys,
                               uint8_t *removed, size_t *n_applied);
    /* A step of merge.h, from a layer of the same shape. */
    enum status (*merge_lines)(struct change *change, struct merge *merge, struct layer_state *into,
                               const struct layer *from);
    const struct effect_row *effects;       /* those that its writes make, by type */
    const struct parallel_writes *parallel; /* bulk fills, and adds from several threads */
    /* In place of all those: makes the table from all its keys at once. See bulk_fill(). */
    enum status (*build)(struct layer *layer, const struct digest_source *source);
};

/* NULL for a number that is no kind. Kinds count from 0, so a loop can list them. */
const struct layout *layout_of(enum filter_kind kind);
