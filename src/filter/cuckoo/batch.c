/* batch.c: the crew deals out the keys, takes or clears slots, makes moves, and records the slots.
 *
 * Each step ends before the next begins: a tag that is moving could be missed by a look at its two
 * buckets, and a slot that two threads wrote is recorded as it was left. */
#include "filter/cuckoo/batch.h"

#include "base/bitmap.h"
#include "base/crew.h"
#include "filter/simd/simd.h"

enum {
    PART_KEYS = 256, /* fewer do not repay a thread */
    MIN_THREADS = 4,
    MAX_THREADS = 16,
    DEALT_WORDS = LINE_BYTES / sizeof(uint64_t), /* so that no two threads write one line */
};

#define MIN_SHARED_BYTES (8 * MiB) /* a smaller table is quicker in one core's cache */

struct part {
    _Alignas(LINE_BYTES) uint64_t left[BATCH_WORDS];
    uint64_t written[BATCH_WORDS], crowded[BATCH_WORDS];
    uint64_t *slots; /* that it wrote */
    size_t n_slots, n_crowded;
    char *effects;
    struct cuckoo_place spare; /* a tag that a lost race left in the table once too often */
};

static struct { /* for whoever has the crew */
    const struct batch *batch;
    const struct filter *filter;
    const struct layer_state *state;
    size_t n_words, max_slots;
    unsigned n_parts;
    struct part parts[MAX_THREADS];
    uint64_t slots[BATCH_MAX_KEYS * BATCH_SLOTS_PER_KEY];
} shared;

unsigned batch_threads(const struct filter *filter, size_t n_keys)
{
    size_t n_threads = min_u64(min_u64(filter->more->n_threads, MAX_THREADS), n_keys / PART_KEYS);
    bool is_large = state_newest(filter)->layer.size_bytes >= MIN_SHARED_BYTES;
    return is_large && n_threads >= MIN_THREADS ? (unsigned)n_threads : 0;
}

bool batch_pick(const struct batch *batch, const uint64_t *bits, size_t *at, struct picked *out)
{
    size_t n_keys = 0;
    for (; *at * 64 < batch->n_keys && n_keys + 64 <= RUN_KEYS; ++*at)
        for (uint64_t word = bits[*at]; word; word &= word - 1)
            out->keys[n_keys++] = (uint32_t)(*at * 64 + __builtin_ctzll(word));
    for (size_t i = 0; i < n_keys; i++)
        out->digests[i] = batch->digests[out->keys[i]];
    return (out->n_keys = n_keys) > 0;
}

static bool is_set(const uint64_t *bits, size_t key)
{
    return bitmap_get((const uint8_t *)bits, key);
}

static void flip(uint64_t *bits, uint32_t key)
{
    bits[key / 64] ^= UINT64_C(1) << key % 64;
}

static void deal_keys(unsigned index)
{
    const struct layer_shape shape = shared.state->layer.shape;
    size_t n_parts = shared.n_parts, n_keys = shared.batch->n_keys;
    const uint64_t *digests = shared.batch->digests;
    for (size_t at = index * DEALT_WORDS; at < shared.n_words; at += n_parts * DEALT_WORDS) {
        uint64_t dealt[MAX_THREADS][DEALT_WORDS] = {0};
        for (uint32_t i = 0; i < min_u64(64 * DEALT_WORDS, n_keys - 64 * at); i++)
            flip(dealt[cuckoo_tag(&shape, digests[64 * at + i], 8) * n_parts >> 8], i);
        for (size_t i = 0; i < n_parts; i++)
            memcpy(shared.parts[i].left + at, dealt[i], sizeof *dealt);
    }
}

static inline bool swap_slot(struct part *part, const struct layer *layer, uint64_t slot,
                             uint32_t old, uint32_t tag)
{
    if (!cuckoo_slot_swap(layer->table, layer->shape.tag_bits, slot, old, tag))
        return false;
    part->slots[part->n_slots++] = slot;
    return true;
}

static inline bool has_room(const struct part *part)
{
    return part->n_slots + MAX_MOVES + 1 <= shared.max_slots;
}

static void find_in_older(const struct picked *run, uint64_t *found)
{
    for (size_t index = 0; index + 1 < shared.filter->n_layers; index++) {
        uint64_t passed[RUN_KEYS / 64];
        shared.filter->more->simd->cuckoo_test(&shared.filter->layers[index]->layer, run->digests,
                                               NULL, run->n_keys, passed);
        for (size_t i = 0; i * 64 < run->n_keys; i++)
            found[i] |= passed[i];
    }
}

/* Slots only fill, or only empty, and no tag moves. */
static inline void write_part_of(struct part *part, unsigned tag_bits)
{
    const struct batch *batch = shared.batch;
    struct layer layer = shared.state->layer;
    layer.shape.tag_bits = (uint8_t)tag_bits; /* now a constant */
    bool deleting = batch->deleting;
    uint64_t seen[BATCH_WORDS] = {0}; /* a hash of each crowded key, to leave its equals out */
    struct picked run;
    struct cuckoo_place places[RUN_KEYS];
    for (size_t at = 0; batch_pick(batch, part->left, &at, &run);) {
        uint64_t in_older[RUN_KEYS / 64] = {0};
        find_in_older(&run, in_older);
        locate_run(&layer, run.digests, run.n_keys, places);
        for (size_t i = 0; i < run.n_keys; i++) {
            const struct cuckoo_place *place = &places[i];
            uint64_t lower = min_u64(place->buckets[0], place->buckets[1]), slot;
            if (!has_room(part))
                return;
            bool in_newest = pair_holds(&layer, place, place->tag);
            bool is_held = in_newest || is_set(in_older, i);
            if (deleting ? !in_newest : is_held) {
                if (deleting ? !is_held : batch->mode == ADD_IF_ABSENT)
                    flip(part->left, run.keys[i]); /* it changes nothing */
                continue;
            }
            if (deleting && copies_get(&shared.state->copies, lower, place->tag) > 0)
                continue;
            uint32_t old = deleting ? place->tag : 0;
            do
                slot = choose_slot(&layer, place, deleting);
            while (slot != CUCKOO_NO_SLOT && !swap_slot(part, &layer, slot, old, old ^ place->tag));
            if (slot != CUCKOO_NO_SLOT) {
                flip(part->left, run.keys[i]);
                flip(part->written, run.keys[i]);
            } else if (!is_set(seen, lower % BATCH_MAX_KEYS)) {
                flip(seen, lower % BATCH_MAX_KEYS);
                flip(part->crowded, run.keys[i]);
                part->n_crowded++;
            }
        }
    }
}

__attribute__((flatten)) static void write_part(unsigned index)
{
    struct part *part = &shared.parts[index];
    memset(part->written, 0, shared.n_words * sizeof(uint64_t));
    memset(part->crowded, 0, shared.n_words * sizeof(uint64_t));
    part->slots = shared.slots + index * shared.max_slots;
    part->n_slots = part->n_crowded = part->spare.tag = 0;
    if (shared.state->layer.shape.tag_bits == 8)
        write_part_of(part, 8);
    else if (shared.state->layer.shape.tag_bits == 16)
        write_part_of(part, 16);
    else
        write_part_of(part, 32);
}

/* Each tag is copied to its other bucket before its slot is taken, so a race can lose none. */
static bool follow_path(struct part *part, const struct layer *layer, const struct path *path)
{
    uint32_t old = 0;
    for (size_t i = 0; i < path->n_slots; i++) {
        if (!swap_slot(part, layer, path->slots[i], old, path->tags[i])) {
            uint64_t bucket = path->slots[i] / CUCKOO_BUCKET_SLOTS;
            part->spare = cuckoo_place_at(&layer->shape, bucket, old);
            return false;
        }
        old = path->tags[i];
    }
    return true;
}

static void move_part(unsigned index)
{
    struct part *part = &shared.parts[index];
    const struct layer *layer = &shared.state->layer;
    struct picked run;
    struct cuckoo_place places[RUN_KEYS];
    for (size_t at = 0; batch_pick(shared.batch, part->crowded, &at, &run);) {
        locate_run(layer, run.digests, run.n_keys, places);
        prefetch_moves(layer, places, run.n_keys);
        for (size_t i = 0; i < run.n_keys; i++) {
            struct path path;
            if (!has_room(part) || part->spare.tag || !cuckoo_find_path(*layer, &places[i], &path))
                return;
            if (follow_path(part, layer, &path)) {
                flip(part->left, run.keys[i]);
                flip(part->written, run.keys[i]);
            }
        }
    }
}

static void record_part(unsigned index)
{
    const struct part *part = &shared.parts[index];
    const struct layer layer = shared.state->layer;
    const uint64_t *slots = part->slots, *end = slots + part->n_slots;
    for (char *to = part->effects; slots < end; to += STORED_SLOT_BYTES, slots++)
        store_slot(to, *slots, tag_in(&layer, *slots));
}

bool batch_write(struct batch *batch, struct change *change, unsigned n_threads)
{
    if (!crew_hire(n_threads))
        return false;
    const struct layer *layer = &state_newest(change->filter)->layer;
    struct part *parts = shared.parts, *end = parts + n_threads;
    shared.batch = batch;
    shared.filter = change->filter;
    shared.state = state_newest(change->filter);
    shared.n_words = divide_up(batch->n_keys, 64);
    shared.n_parts = n_threads;
    shared.max_slots = batch->n_keys * BATCH_SLOTS_PER_KEY / n_threads;
    crew_run(n_threads, deal_keys);
    crew_run(n_threads, write_part);
    size_t n_crowded = 0;
    for (const struct part *part = parts; part < end; part++)
        n_crowded += part->n_crowded;
    if (n_crowded > 0)
        crew_run(n_threads, move_part);

    for (struct part *part = parts; part < end; part++)
        if (part->n_slots > 0) /* a write that changes nothing logs nothing */
            part->effects = change_append(change, EFFECT_CUCKOO_SLOTS, layer->serial,
                                          part->n_slots * STORED_SLOT_BYTES);
    crew_start(change->effects ? n_threads : 0, record_part);
    memset(batch->written, 0, shared.n_words * sizeof(uint64_t));
    memset(batch->left, 0, shared.n_words * sizeof(uint64_t));
    for (const struct part *part = parts; part < end; part++) {
        for (size_t i = 0, n_words = shared.n_words; i < n_words; i++) {
            batch->written[i] |= part->written[i];
            batch->left[i] |= part->left[i];
        }
    }
    crew_finish();
    for (const struct part *part = parts; part < end; part++)
        if (part->spare.tag)
            clear_tag(change, layer, &part->spare);
    crew_dismiss();
    return true;
}
