/* write.c: adds go to the open layer, unless the key's generation has the key already. A filter
 * with no window is one generation. */
#include "filter/bloom/bloom.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "filter/bloom/probe.h"
#include "filter/growth.h"
#include "filter/twins.h"
#include "filter/window.h"

/* Stages are separate tables, so a pass for each gives what adding key by key would. */
void bloom_set_chunk(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                     size_t n_keys, struct chunk_bits *changed)
{
    *changed = (struct chunk_bits){0};
    simd->bloom_set(layer->table, &layer->shape, digests, n_keys, changed->words);
    for (unsigned stage = 1; stage < layer->shape.n_stages; stage++) {
        uint64_t hashes[CHUNK_KEYS];
        for (size_t i = 0; i < n_keys; i++)
            hashes[i] = bloom_stage_hash(digests[i], stage);
        struct chunk_bits more;
        simd->bloom_set(layer_stage(layer, stage), &layer->shape, hashes, n_keys, more.words);
        for (size_t word = 0; word < divide_up(n_keys, GROUP_KEYS); word++)
            changed->words[word] |= more.words[word];
    }
}

uint64_t bloom_room(const struct filter *filter)
{
    const struct layer_state *open = state_open_layer(filter), *twin = NULL;
    if (open != state_newest(filter)) /* a twin comes after the layer whose capacity it shares */
        twin = twins_match(filter, &open->layer, filter, !filter->spec->unsalted);
    uint64_t room = layer_room(&open->layer);
    return room - (twin ? min_u64(room, twin->layer.n_keys) : 0);
}

/* Some of a chunk's keys, in order, each with its index in the chunk. */
struct picked {
    size_t n_keys;
    uint64_t digests[CHUNK_KEYS];
    uint16_t origins[CHUNK_KEYS];
};

static void keep_only(struct picked *picked, const struct chunk_bits *kept)
{
    size_t n_kept = 0;
    FOR_EACH_BIT (i, kept, picked->n_keys) {
        picked->digests[n_kept] = picked->digests[i];
        picked->origins[n_kept++] = picked->origins[i];
    }
    picked->n_keys = n_kept;
}

/* Of keys just added to the newest generation, drops those that an older one has. */
static void drop_refreshed(struct filter *filter, const struct shown *olders, struct picked *added)
{
    for (size_t index = olders->n_layers; index-- > 0 && added->n_keys > 0;) {
        struct layer_state *older = olders->layers[index];
        struct chunk_bits found;
        chunk_query(filter, &older, 1, added->digests, added->n_keys, &found);
        struct chunk_bits missing = chunk_not(&found, added->n_keys);
        size_t n_before = added->n_keys;
        keep_only(added, &missing);
        older->counts_changed |= added->n_keys < n_before;
        older->n_repeats =
            min_u64(older->n_repeats + n_before - added->n_keys, older->layer.n_keys);
    }
}

/* Adds to the open layer, which has room for all of `wanted`, and keeps those that it lacked. */
static void insert(struct change *change, struct picked *wanted)
{
    struct layer_state *open = state_open_layer(change->filter);
    struct chunk_bits changed;
    bloom_set_chunk(change->filter->more->simd, &open->layer, wanted->digests, wanted->n_keys,
                    &changed);
    keep_only(wanted, &changed);
    size_t n_added = wanted->n_keys;
    if (n_added == 0)
        return;
    open->layer.n_keys += n_added;
    open->counts_changed = true;
    size_t size_bytes = n_added * sizeof *wanted->digests;
    char *to = change_append(change, EFFECT_BLOOM_KEYS, open->layer.serial, size_bytes);
    if (to)
        memcpy(to, wanted->digests, size_bytes);
}

/* The keys of a chunk that an add would store. Without `asks_open`, also those that only the
 * open layer has. */
static void pick_missing(const struct filter *filter, const struct shown *olders, bool asks_open,
                         const uint64_t *digests, size_t n_keys, struct picked *out)
{
    struct chunk_bits found, older;
    chunk_query_generation(filter, asks_open, digests, n_keys, &found);
    if (filter->spec->no_renew) {
        chunk_query(filter, olders->layers, olders->n_layers, digests, n_keys, &older);
        FOR_EACH_BIT (i, &older, n_keys)
            chunk_set_bit(&found, i);
    }
    struct chunk_bits missing = chunk_not(&found, n_keys);
    size_t n_missing = 0;
    FOR_EACH_BIT (i, &missing, n_keys) {
        out->digests[n_missing] = digests[i];
        out->origins[n_missing++] = (uint16_t)i;
    }
    out->n_keys = n_missing;
}

/* Takes keys from the start of a chunk until the open layer may be full, or grows the filter if
 * it is. */
static enum status add_some(struct change *change, const struct shown *olders,
                            const uint64_t *digests, size_t n_keys, struct chunk_bits *was_new,
                            size_t *n_taken)
{
    struct filter *filter = change->filter;
    uint64_t room = growth_room(filter);

    /* With room for all, setting a key's bits in the open layer is also its test there. */
    struct picked picked;
    pick_missing(filter, olders, room < n_keys, digests, n_keys, &picked);
    *n_taken = picked.n_keys > room ? picked.origins[room] : n_keys;
    if (picked.n_keys == 0)
        return STATUS_OK;

    enum status status =
        change_reserve(change, EFFECT_HEADER_BYTES + picked.n_keys * sizeof *digests);
    if (status != STATUS_OK) {
        *n_taken = picked.origins[0];
        return status;
    }
    if (room == 0)
        return growth_add_layer(change, window_generation_layers(filter));
    picked.n_keys = min_u64(picked.n_keys, room);
    insert(change, &picked);
    if (!filter->spec->no_renew)
        drop_refreshed(filter, olders, &picked);
    for (size_t i = 0; i < picked.n_keys && !olders->everything; i++)
        chunk_set_bit(was_new, picked.origins[i]);
    return STATUS_OK;
}

static enum status add_all(struct change *change, const struct shown *olders,
                           const uint64_t *digests, size_t n_keys, uint8_t *was_new,
                           size_t *n_applied)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && *n_applied < n_keys) {
        struct chunk_bits new_keys = {0};
        size_t n_taken;
        status = add_some(change, olders, digests + *n_applied,
                          min_u64(n_keys - *n_applied, CHUNK_KEYS), &new_keys, &n_taken);
        bitmap_copy(was_new, *n_applied, (const uint8_t *)new_keys.words, 0, n_taken);
        *n_applied += n_taken;
    }
    return status;
}

/* `olders` gets what lookups see beside the newest generation. */
static enum status begin(struct change *change, size_t n_keys, struct shown *olders)
{
    olders->n_layers = 0;
    olders->everything = false;
    if (change->filter->spec->window_ms == 0 || n_keys == 0)
        return STATUS_OK;
    enum status status = window_open(change);
    if (status != STATUS_OK)
        return status;
    window_show(change->filter, change->now, olders);
    olders->n_layers -= window_generation_layers(change->filter);
    return STATUS_OK;
}

/* Flattened, since an add of one key is mostly calls. */
__attribute__((flatten)) enum status bloom_add(struct change *change, const uint64_t *digests,
                                               size_t n_keys, enum add_mode mode, uint8_t *was_new,
                                               size_t *n_applied)
{
    (void)mode; /* a key that seems present changes nothing either way */
    struct shown olders;
    enum status status = begin(change, n_keys, &olders);
    return status == STATUS_OK ? add_all(change, &olders, digests, n_keys, was_new, n_applied)
                               : status;
}

/* ---- All or none: set bits cannot be taken back, so the room comes first ---- */

static size_t count_distinct(uint64_t *digests, size_t n_keys)
{
    qsort(digests, n_keys, sizeof *digests, compare_leading_u64);
    size_t n_distinct = 0;
    for (size_t i = 0; i < n_keys; i++)
        n_distinct += i == 0 || digests[i] != digests[i - 1];
    return n_distinct;
}

static enum status reserve_layers(struct change *change, const struct shown *olders,
                                  const uint64_t *digests, size_t n_keys)
{
    uint64_t room = growth_room(change->filter);
    if (n_keys <= room)
        return STATUS_OK;
    uint64_t *missing = malloc(n_keys * sizeof *missing);
    if (!missing)
        return fail_no_memory();
    size_t n_missing = 0;
    for (size_t at = 0; at < n_keys; at += CHUNK_KEYS) {
        struct picked picked;
        pick_missing(change->filter, olders, true, digests + at, min_u64(n_keys - at, CHUNK_KEYS),
                     &picked);
        memcpy(missing + n_missing, picked.digests, picked.n_keys * sizeof *missing);
        n_missing += picked.n_keys;
    }
    if (n_missing > room)
        n_missing = count_distinct(missing, n_missing);
    free(missing);
    enum status status = change_reserve(change, 0);
    if (status == STATUS_OK && (status = growth_reserve(change, n_missing)) != STATUS_OK)
        status_describe("%s; a group needs room for %zu keys, and there is room for %" PRIu64,
                        status_message(), n_missing, room);
    return status;
}

enum status bloom_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                            uint8_t *was_new)
{
    struct shown olders;
    enum status status = begin(change, n_keys, &olders);
    if (status == STATUS_OK)
        status = reserve_layers(change, &olders, digests, n_keys);
    size_t size_bytes = n_keys * sizeof *digests;
    if (status == STATUS_OK)
        status = change_reserve(change, size_bytes + (1 + size_bytes / GiB) * EFFECT_HEADER_BYTES);
    if (status != STATUS_OK)
        return status;
    change->has_all_room = true;
    return add_all(change, &olders, digests, n_keys, was_new, &(size_t){0});
}

/* ---- Merging: OR the tables, and count the keys of the union from its bits ---- */

enum { STEP_LINES = 4096 };

/* Each key sets a given bit of a stage with chance 1 / (64 n_cells). The estimate is kept between
 * the counts for no overlap and for whole overlap, which also covers a table with no clear bit. */
static uint64_t estimate_union(const struct merge *merge, const struct layer *into,
                               const struct layer *from)
{
    double set_share = (double)merge->n_set_bits / (8 * (double)into->size_bytes);
    double n_keys = log1p(-set_share) / log1p(-1 / (64 * (double)into->shape.n_cells)) +
                    (double)(into->n_keys - merge->n_keys_before);
    uint64_t least = max_u64(into->n_keys, from->n_keys);
    uint64_t most = min_u64(into->n_keys + from->n_keys, FILTER_MAX_COUNT);
    return (uint64_t)llround(fmin(fmax(n_keys, (double)least), (double)most));
}

static bool adds_bits(const uint64_t *into, const uint64_t *from)
{
    uint64_t added = 0;
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        added |= from[word] & ~into[word];
    return added != 0;
}

/* Appends only the runs of lines that change, so that merging a small filter logs little. */
static void or_lines(struct change *change, const struct layer *into, const struct layer *from,
                     uint64_t line, uint64_t end)
{
    uint64_t *words = into->table;
    const uint64_t *others = from->table;
    for (; line < end; line++) {
        uint64_t first = line;
        while (line < end &&
               adds_bits(words + line * BLOOM_BLOCK_WORDS, others + line * BLOOM_BLOCK_WORDS))
            line++;
        if (line == first)
            continue;
        for (uint64_t i = first * BLOOM_BLOCK_WORDS; i < line * BLOOM_BLOCK_WORDS; i++)
            words[i] |= others[i];
        size_t size_bytes = (line - first) * LINE_BYTES;
        char *to =
            change_append_one(change, EFFECT_BLOOM_LINES, into->serial, sizeof first + size_bytes);
        if (to) {
            store_u64(to, first);
            memcpy(to + sizeof first, others + first * BLOOM_BLOCK_WORDS, size_bytes);
        }
    }
}

enum status bloom_merge_lines(struct change *change, struct merge *merge, struct layer_state *state,
                              const struct layer *from)
{
    uint64_t n_table_lines = from->size_bytes / LINE_BYTES;
    uint64_t n_lines = min_u64(n_table_lines - merge->line, STEP_LINES);

    /* A skipped line saves more room than the header of the run after it takes. */
    enum status status =
        change_reserve(change, EFFECT_HEADER_BYTES + sizeof(uint64_t) + n_lines * LINE_BYTES);
    if (status != STATUS_OK)
        return status;
    if (merge->line == 0)
        merge->n_keys_before = state->layer.n_keys;
    or_lines(change, &state->layer, from, merge->line, merge->line + n_lines);
    merge->n_set_bits +=
        bitmap_count(state->layer.table, merge->line * LINE_BYTES * 8, n_lines * LINE_BYTES * 8);
    merge->line += n_lines;
    if (merge->line == n_table_lines) {
        state->layer.n_keys = estimate_union(merge, &state->layer, from);
        state->counts_changed = true;
        merge->line = merge->n_set_bits = 0;
        merge->layer++;
    }
    return STATUS_OK;
}
