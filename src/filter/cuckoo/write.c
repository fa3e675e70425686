/* write.c: adds, deletes and copy counts.
 *
 * Why no key is lost: think of every live copy as charged to one stored tag that matches it, so
 * that a tag and its count add up to the copies charged to it. An add charges a tag that matches,
 * in any layer, or a new one. A delete of x takes from the newest layer that matches. If that copy
 * was y's, then y matches x in that layer and so in every older one (probe.h), x's own among
 * them, and y takes over x's charge. */
#include "filter/cuckoo/cuckoo.h"

#include "base/bitmap.h"
#include "filter/cuckoo/batch.h"
#include "filter/growth.h"
#include "filter/simd/simd.h"

enum {
    KEY_EFFECT_BYTES = EFFECT_HEADER_BYTES + (MAX_MOVES + 1) * STORED_SLOT_BYTES,
    /* The crew's slots, and one to take the key back. It is more than any delete needs. */
    BATCH_KEY_BYTES = (BATCH_SLOTS_PER_KEY + 1) * STORED_SLOT_BYTES,
};

/* ---- One key ---- */

/* Copies use up only the capacity of a filter that may not grow. */
uint64_t cuckoo_room(const struct filter *filter)
{
    const struct layer_state *newest = state_newest(filter);
    uint64_t room = layer_room(&newest->layer);
    return filter->spec->expansion == 0 ? room - min_u64(room, newest->n_repeats) : room;
}

struct match {
    struct layer_state *state; /* NULL if no layer matches */
    struct cuckoo_place place;
};

static inline struct match find_newest_match(const struct filter *filter, uint64_t digest,
                                             const struct cuckoo_place *in_newest)
{
    for (size_t index = filter->n_layers; index-- > 0;) {
        const struct layer *layer = &filter->layers[index]->layer;
        struct cuckoo_place place =
            index + 1 == filter->n_layers ? *in_newest : cuckoo_place_of(&layer->shape, digest);
        if (pair_holds(layer, &place, place.tag))
            return (struct match){filter->layers[index], place};
    }
    return (struct match){0};
}

static struct copy_count count_at(const struct layer_state *state, const struct cuckoo_place *place)
{
    uint64_t bucket = min_u64(place->buckets[0], place->buckets[1]);
    return (struct copy_count){bucket, place->tag, copies_get(&state->copies, bucket, place->tag)};
}

static enum status put_count(struct change *change, struct layer_state *state,
                             struct copy_count count)
{
    enum status status = copies_set(&state->copies, count);
    if (status != STATUS_OK)
        return status;
    char *to = change_append(change, EFFECT_CUCKOO_COPIES, state->layer.serial, COPY_COUNT_BYTES);
    if (to)
        copy_count_store(to, count);
    state->counts_changed = true;
    return STATUS_OK;
}

static enum status add_copy(struct change *change, const struct match *match)
{
    struct copy_count count = count_at(match->state, &match->place);
    if (max_u64(count.n_further++, match->state->n_repeats) >= FILTER_MAX_COUNT)
        return fail_with(STATUS_FULL, "the filter is full: it can count no more copies");
    enum status status = put_count(change, match->state, count);
    if (status != STATUS_OK)
        return status;
    match->state->n_repeats++;
    if (change->undo)
        note_undo(change, (struct undo){count.bucket, match->state->layer.serial, true, count.tag});
    return STATUS_OK;
}

/* Older layers have room again after deletes. */
static inline enum status add_tag(struct change *change, uint64_t digest,
                                  const struct cuckoo_place *in_newest)
{
    struct filter *filter = change->filter;
    for (size_t n_layers = filter->n_layers;;) {
        for (size_t index = filter->n_layers; index-- > 0;) {
            struct layer_state *state = filter->layers[index];
            if (layer_room(&state->layer) == 0)
                continue;
            struct cuckoo_place place =
                index + 1 == n_layers ? *in_newest : cuckoo_place_of(&state->layer.shape, digest);
            if (insert(change, &state->layer, &place)) {
                state->layer.n_keys++;
                state->counts_changed = true;
                return STATUS_OK;
            }
        }
        enum status status = growth_add_layer(change, filter->n_layers);
        if (status != STATUS_OK)
            return status;
    }
}

static inline enum status add_one(struct change *change, uint64_t digest,
                                  const struct cuckoo_place *in_newest, enum add_mode mode,
                                  bool *was_new)
{
    const struct filter *filter = change->filter;
    struct match match = find_newest_match(filter, digest, in_newest);
    *was_new = !match.state;
    if (match.state && mode == ADD_IF_ABSENT)
        return STATUS_OK;
    enum status status = change_reserve(change, KEY_EFFECT_BYTES);
    if (status != STATUS_OK)
        return status;
    if (filter->spec->expansion == 0 && cuckoo_room(filter) == 0)
        return growth_add_layer(change, filter->n_layers); /* which refuses, and says why */
    return match.state ? add_copy(change, &match) : add_tag(change, digest, in_newest);
}

static inline enum status delete_one(struct change *change, uint64_t digest,
                                     const struct cuckoo_place *in_newest, bool *removed)
{
    struct match match = find_newest_match(change->filter, digest, in_newest);
    struct layer_state *state = match.state;
    *removed = state != NULL;
    if (!state)
        return STATUS_OK;
    enum status status = change_reserve(change, KEY_EFFECT_BYTES);
    if (status != STATUS_OK)
        return status;
    change->filter->more->n_deletes++;
    change->filter_counts_changed = true;

    /* The counts are 0 here only if a file's table and description disagreed. */
    struct copy_count count = count_at(state, &match.place);
    if (count.n_further > 0) {
        count.n_further--;
        state->n_repeats -= state->n_repeats > 0;
        return put_count(change, state, count);
    }
    clear_tag(change, &state->layer, &match.place);
    state->layer.n_keys -= state->layer.n_keys > 0;
    state->counts_changed = true;
    return STATUS_OK;
}

/* ---- Batches ---- */

/* One call's keys, of which the first n_applied are done. */
struct writing {
    const uint64_t *digests;
    size_t n_keys;
    bool deleting;
    enum add_mode mode;
    uint8_t *answers;
    size_t n_applied;
};

/* Fetches what the keys will read, and gives their places in the newest layer. */
static void prepare_run(const struct filter *filter, const uint64_t *digests, size_t n_keys,
                        bool deleting, struct cuckoo_place *places)
{
    for (size_t index = 0; index + 1 < filter->n_layers; index++)
        locate_run(&filter->layers[index]->layer, digests, n_keys, places);
    const struct layer *newest = &state_newest(filter)->layer;
    locate_run(newest, digests, n_keys, places);
    if (!deleting && newest->size_bytes > CACHED_TABLE_BYTES &&
        newest->n_keys > newest->capacity / 2)
        prefetch_moves(newest, places, n_keys);
}

static inline enum status write_next(struct change *change, struct writing *writing,
                                     const struct cuckoo_place *in_newest)
{
    uint64_t digest = writing->digests[writing->n_applied];
    bool answer;
    enum status status = writing->deleting
                             ? delete_one(change, digest, in_newest, &answer)
                             : add_one(change, digest, in_newest, writing->mode, &answer);
    if (status == STATUS_OK)
        bitmap_put(writing->answers, writing->n_applied++, answer);
    return status;
}

/* The filter has one layer, and it and the effects have room for all the keys. */
static bool is_usual_run(struct change *change, size_t n_keys, bool deleting)
{
    return change->filter->n_layers == 1 && (deleting || cuckoo_room(change->filter) >= n_keys) &&
           change_reserve(change, n_keys * KEY_EFFECT_BYTES) == STATUS_OK;
}

/* For keys that each took or cleared a slot of the newest layer. */
static void count_slot_keys(struct change *change, size_t n_keys, bool deleting)
{
    struct layer_state *state = state_newest(change->filter);
    if (n_keys == 0)
        return;
    state->counts_changed = true;
    if (deleting) {
        state->layer.n_keys -= min_u64(n_keys, state->layer.n_keys);
        change->filter->more->n_deletes += n_keys;
        change->filter_counts_changed = true;
    } else {
        state->layer.n_keys += n_keys;
    }
}

/* write_next() for a usual run. Returns how many keys came before one that needs more than a slot.
 */
static inline size_t write_plain_keys(struct change *change, unsigned tag_bits, bool deleting,
                                      const struct cuckoo_place *places, size_t n_keys)
{
    const struct layer_state *state = change->filter->layers[0];
    struct layer layer = state->layer;
    layer.shape.tag_bits = (uint8_t)tag_bits; /* now a constant */
    size_t i = 0;
    for (; i < n_keys && pair_holds(&layer, &places[i], places[i].tag) == deleting; i++) {
        if (deleting ? count_at(state, &places[i]).n_further > 0
                     : !insert(change, &layer, &places[i]))
            break;
        if (deleting)
            clear_tag(change, &layer, &places[i]);
    }
    return i;
}

/* Takes at most RUN_KEYS keys. Stops if the filter grows, since the places are then stale. */
__attribute__((flatten)) static enum status write_run(struct change *change,
                                                      struct writing *writing)
{
    const struct filter *filter = change->filter;
    size_t n_layers = filter->n_layers,
           n_keys = min_u64(writing->n_keys - writing->n_applied, RUN_KEYS);
    struct cuckoo_place places[RUN_KEYS];
    prepare_run(filter, writing->digests + writing->n_applied, n_keys, writing->deleting, places);
    size_t i = 0;
    bool deleting = writing->deleting;
    if (is_usual_run(change, n_keys, deleting)) {
        static const uint64_t all[RUN_KEYS / 64] = {UINT64_MAX, UINT64_MAX};
        unsigned tag_bits = filter->layers[0]->layer.shape.tag_bits;
        i = tag_bits == 8    ? write_plain_keys(change, 8, deleting, places, n_keys)
            : tag_bits == 16 ? write_plain_keys(change, 16, deleting, places, n_keys)
                             : write_plain_keys(change, 32, deleting, places, n_keys);
        count_slot_keys(change, i, deleting);
        bitmap_copy(writing->answers, writing->n_applied, (const uint8_t *)all, 0, i);
        writing->n_applied += i;
    }
    enum status status = STATUS_OK;
    for (; i < n_keys && status == STATUS_OK && filter->n_layers == n_layers; i++)
        status = write_next(change, writing, &places[i]);
    return status;
}

/* Returns the first that it could not add, or the batch's end. No delete fails here. */
__attribute__((flatten)) static size_t write_left_keys(struct change *change, struct batch *batch)
{
    const struct filter *filter = change->filter;
    struct writing writing = {batch->digests, batch->n_keys, batch->deleting, batch->mode,
                              .answers = (uint8_t *)batch->written};
    size_t n_layers = filter->n_layers;
    size_t kept_bytes = batch->deleting ? 0 : batch->n_keys * STORED_SLOT_BYTES;
    struct picked run;
    struct cuckoo_place places[RUN_KEYS];
    for (size_t at = 0; batch_pick(batch, batch->left, &at, &run);) {
        prepare_run(filter, run.digests, run.n_keys, batch->deleting, places);
        for (size_t i = 0; i < run.n_keys; i++) {
            writing.n_applied = run.keys[i];
            if (filter->n_layers > n_layers ||
                change_reserve(change, KEY_EFFECT_BYTES + kept_bytes) != STATUS_OK ||
                write_next(change, &writing, &places[i]) != STATUS_OK)
                return run.keys[i];
        }
    }
    return batch->n_keys;
}

/* Returns whether it applied a whole batch. After an add that failed, those that the crew made are
 * taken back, so that one thread can try it again with only the keys before it in the table. */
__attribute__((noinline)) static bool write_batch(struct change *change, struct writing *writing)
{
    struct filter *filter = change->filter;
    size_t n_keys = min_u64(writing->n_keys - writing->n_applied, BATCH_MAX_KEYS);
    n_keys = writing->deleting ? n_keys : min_u64(n_keys, cuckoo_room(filter));
    unsigned n_threads = batch_threads(filter, n_keys);
    if (n_threads == 0 || change_reserve(change, n_keys * BATCH_KEY_BYTES) != STATUS_OK)
        return false;
    struct batch batch = {writing->digests + writing->n_applied, n_keys, writing->deleting,
                          .mode = writing->mode};
    if (!batch_write(&batch, change, n_threads))
        return false;
    const uint8_t *written = (const uint8_t *)batch.written;
    count_slot_keys(change, bitmap_count(written, 0, n_keys), batch.deleting);
    struct layer *layer = &state_newest(filter)->layer;
    size_t n_done = write_left_keys(change, &batch);
    for (size_t key = n_done; key < n_keys; key++) {
        if (bitmap_get(written, key)) {
            struct cuckoo_place place = cuckoo_place_of(&layer->shape, batch.digests[key]);
            clear_tag(change, layer, &place);
            layer->n_keys--;
        }
    }
    bitmap_copy(writing->answers, writing->n_applied, written, 0, n_done);
    writing->n_applied += n_done;
    return n_done == n_keys;
}

static enum status write_all(struct change *change, struct writing writing, size_t *n_applied)
{
    while (!change->undo && write_batch(change, &writing))
        ;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && writing.n_applied < writing.n_keys)
        status = write_run(change, &writing);
    *n_applied = writing.n_applied;
    return status;
}

enum status cuckoo_add(struct change *change, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied)
{
    return write_all(change, (struct writing){digests, n_keys, .mode = mode, .answers = was_new},
                     n_applied);
}

static void undo_changes(const struct filter *filter, const struct buffer *changes)
{
    for (size_t end = changes->size; end > 0; end -= sizeof(struct undo)) {
        struct undo undo;
        memcpy(&undo, changes->data + end - sizeof undo, sizeof undo);
        struct layer_state *state = filter->layers[undo.serial];
        if (!undo.is_count) {
            cuckoo_slot_put(state->layer.table, state->layer.shape.tag_bits, undo.place, undo.tag);
            continue;
        }
        uint64_t n_further = copies_get(&state->copies, undo.place, undo.tag) - 1;
        (void)copies_set(&state->copies, (struct copy_count){undo.place, undo.tag, n_further});
    }
}

/* Whether a key finds a slot shows only when it is tried, so a refusal takes back the keys before
 * it. The counts are still appended: an effect tells the card that the table was not at rest. */
enum status cuckoo_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new)
{
    struct filter *filter = change->filter;
    size_t n_layers = filter->n_layers, mark = change->effects ? change->effects->size : 0;
    struct {
        uint64_t n_keys, n_repeats;
    } before[FILTER_MAX_LAYERS];
    for (size_t i = 0; i < n_layers; i++) {
        before[i].n_keys = filter->layers[i]->layer.n_keys;
        before[i].n_repeats = filter->layers[i]->n_repeats;
    }
    struct buffer changes = {0};
    change->undo = &changes;
    enum status status = cuckoo_add(change, digests, n_keys, ADD_ALWAYS, was_new, &(size_t){0});
    change->undo = NULL;
    if (status != STATUS_OK) {
        undo_changes(filter, &changes);
        while (filter->n_layers > n_layers)
            state_free_layer(filter->budget, filter->layers[--filter->n_layers]);
        for (size_t i = 0; i < n_layers; i++) {
            filter->layers[i]->layer.n_keys = before[i].n_keys;
            filter->layers[i]->n_repeats = before[i].n_repeats;
        }
        if (change->effects)
            change->effects->size = mark;
    }
    buffer_free(&changes);
    return status;
}

enum status cuckoo_delete(struct change *change, const uint64_t *digests, size_t n_keys,
                          uint8_t *removed, size_t *n_applied)
{
    return write_all(
        change, (struct writing){digests, n_keys, .deleting = true, .answers = removed}, n_applied);
}

/* A bulk build may store one tag twice, for two keys that collide, so slots are counted too. */
uint64_t cuckoo_count(const struct filter *filter, uint64_t digest)
{
    uint64_t n_copies = 0;
    for (size_t index = 0; index < filter->n_layers; index++) {
        const struct layer_state *state = filter->layers[index];
        struct cuckoo_place place = cuckoo_place_of(&state->layer.shape, digest);
        unsigned n_tags = 0;
        for (int side = 0; side < (place.buckets[0] == place.buckets[1] ? 1 : 2); side++)
            n_tags +=
                cuckoo_count_slots(slots_holding(&state->layer, place.buckets[side], place.tag));
        if (n_tags > 0)
            n_copies += n_tags + count_at(state, &place).n_further;
    }
    return n_copies;
}
