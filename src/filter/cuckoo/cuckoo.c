/* cuckoo.c: the cuckoo layout: its error rate, its sizes, and how it is read. See probe.h. */
#include "filter/cuckoo/cuckoo.h"

#include "filter/chunk.h"
#include "filter/cuckoo/batch.h"
#include "filter/parallel.h"
#include "filter/plan.h"

/* ---- Rates and sizes ---- */

/* An absent key meets the tags of two buckets, and 255 in 256 values are tags. */
static double rate_of(const struct layer_shape *shape, double n_keys)
{
    return fmin(1, 2 * (n_keys / (double)shape->n_cells) / ldexp(255, shape->tag_bits - 8));
}

static void finish_shape(struct layer *layer, const struct layer *previous)
{
    struct layer_shape *shape = &layer->shape;
    if (previous)
        shape->salt = previous->shape.salt;
    shape->reciprocal = UINT64_MAX / shape->n_cells;
    layer->size_bytes = round_up(shape->n_cells * cuckoo_bucket_bytes(shape->tag_bits), LINE_BYTES);
}

static bool validate(struct layer *layer, const struct layer *previous)
{
    const struct layer_shape *shape = &layer->shape;
    unsigned bits = shape->tag_bits;
    if (shape->n_stages != 0 || (bits != 8 && bits != 16 && bits != 32) ||
        layer->capacity > shape->n_cells * CUCKOO_BUCKET_SLOTS ||
        (previous && !shape->salt != !previous->shape.salt))
        return false;
    finish_shape(layer, previous);
    if (!previous)
        return shape->pair_bits == bits;
    return shape->n_cells % previous->shape.n_cells == 0 && bits >= previous->shape.tag_bits &&
           shape->pair_bits == previous->shape.pair_bits;
}

/* 95% of the slots. The first refusal comes near 97% in a large table, but varies in a small one.
 */
static double buckets_for(uint64_t capacity)
{
    double n_keys = (double)capacity;
    return capacity >= 100000 ? floor(n_keys / 3.8) : ceil((n_keys + 3 * sqrt(n_keys) + 32) / 3.8);
}

/* Takes the narrowest tag that keeps the sum of the layers' rates within the spec's, and that
 * leaves enough of it for all further layers to follow at 32 bits. */
static enum status plan_tags(const struct filter_spec *spec, struct layer_state *const *layers,
                             size_t index, struct layer *out)
{
    uint64_t capacity = spec->capacity;
    double n_buckets = buckets_for(capacity);
    bool given = index == 0 && spec->tag_bits != 0;
    unsigned bits = given ? spec->tag_bits : 8;
    const struct layer *last = index > 0 ? &layers[index - 1]->layer : NULL;
    if (last) {
        capacity = plan_capacity(spec, index, last);
        n_buckets = (double)last->shape.n_cells * plan_expansion(spec, index);
        bits = last->shape.tag_bits;
    }

    double spent = 0;
    for (size_t i = 0; i < index; i++)
        spent += plan_full_rate(&layers[i]->layer);
    const struct layer_shape widest = {.n_cells = 1, .tag_bits = 32};
    double kept = spec->expansion ? FILTER_MAX_LAYERS * rate_of(&widest, 4) : 0;

    for (;; bits *= 2) {
        unsigned pair_bits = index > 0 ? layers[0]->layer.shape.pair_bits : bits;
        enum status status = plan_check_size(n_buckets * (double)cuckoo_bucket_bytes(bits));
        if (status != STATUS_OK)
            return status;
        *out = (struct layer){.shape = {.kind = FILTER_CUCKOO,
                                        .n_cells = (uint64_t)n_buckets,
                                        .tag_bits = (uint8_t)bits,
                                        .pair_bits = (uint8_t)pair_bits},
                              .capacity = capacity};
        out->shape.salt = spec->unsalted ? 0 : shape_salt(&out->shape);
        finish_shape(out, last);
        bool final = given || bits == 32;
        if (spent + plan_full_rate(out) + (final ? 0 : kept) <= spec->error_rate)
            return STATUS_OK;
        if (final)
            break;
    }
    if (index > 0)
        return fail_with(STATUS_FULL, "another layer would pass its error rate of %g",
                         spec->error_rate);
    return fail_with(STATUS_INVALID,
                     "an error rate of %g is out of reach for a cuckoo filter with %u-bit tags: "
                     "the floor is %.3g",
                     spec->error_rate, bits, plan_full_rate(out));
}

/* A smaller step has fewer digests to collide with, and may still fit the rate. */
static enum status plan(const struct filter_spec *spec, struct layer_state *const *layers,
                        size_t index, struct layer *out)
{
    struct filter_spec tried = *spec;
    enum status status = plan_tags(&tried, layers, index, out);
    while (status == STATUS_FULL && (tried.expansion /= 2) > 0)
        status = plan_tags(&tried, layers, index, out);
    return status;
}

/* ---- Reading ---- */

static void add_stats(const struct layer_state *state, struct filter_stats *stats)
{
    stats->n_keys += state->layer.n_keys + state->n_repeats;
    stats->estimated_distinct_keys += state->layer.n_keys;
    stats->n_buckets += state->layer.shape.n_cells;
}

static void confirm(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                    const uint8_t *clues, size_t n_keys, struct chunk_bits *passed)
{
    simd->cuckoo_test(layer, digests, clues, n_keys, passed->words);
}

static void query(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed)
{
    confirm(simd, layer, digests, NULL, n_keys, passed);
}

static inline uint64_t slot_line(const struct layer_shape *shape, uint64_t slot)
{
    return slot * (shape->tag_bits / 8) / LINE_BYTES;
}

static size_t probed_lines(const struct layer_shape *shape, uint64_t digest,
                           struct line_span *spans)
{
    struct cuckoo_place place = cuckoo_place_of(shape, digest);
    for (int side = 0; side < 2; side++)
        spans[side].first = spans[side].last =
            slot_line(shape, place.buckets[side] * CUCKOO_BUCKET_SLOTS);
    return 2;
}

static size_t key_lines(const struct table_view *view, uint64_t digest, uint64_t *lines,
                        char (*planted)[LINE_BYTES])
{
    const struct layer_shape *shape = &view->shape;
    struct cuckoo_place place = cuckoo_place_of(shape, digest);
    lines[0] = slot_line(shape, place.buckets[0] * CUCKOO_BUCKET_SLOTS);
    for (size_t at = 0; at < LINE_BYTES; at += shape->tag_bits / 8)
        memcpy(planted[0] + at, &place.tag, shape->tag_bits / 8);
    return 1;
}

/* ---- The sieve: each tag's low byte, in the buckets that the whole tag gives ---- */

static void plan_sieve(struct sieve *sieve, uint64_t fold)
{
    (void)fold;
    sieve->fold = sieve->view.shape.tag_bits / 8U;
    sieve->view.shape.tag_bits = 8;
}

/* Inlined with a constant tag size, this becomes vector code. */
static inline void narrow_tags(const void *tags, unsigned tag_bits, uint64_t n_lines, char *out)
{
    uint8_t low_bytes[LINE_BYTES] = {0};
    if (n_lines == tag_bits / 8)
        for (unsigned slot = 0; slot < LINE_BYTES; slot++)
            low_bytes[slot] = (uint8_t)cuckoo_slot_get(tags, tag_bits, slot);
    else /* the table ends within this sieve line */
        for (unsigned slot = 0; slot < n_lines * LINE_BYTES / (tag_bits / 8); slot++)
            low_bytes[slot] = (uint8_t)cuckoo_slot_get(tags, tag_bits, slot);
    memcpy(out, low_bytes, sizeof low_bytes);
}

static void fold_lines(const char *lines, uint64_t n_lines, uint64_t fold, char *out)
{
    for (uint64_t line = 0; line < n_lines; line += fold, out += LINE_BYTES)
        if (fold == 2)
            narrow_tags(lines + line * LINE_BYTES, 16, min_u64(n_lines - line, 2), out);
        else
            narrow_tags(lines + line * LINE_BYTES, 32, min_u64(n_lines - line, 4), out);
}

/* ---- Effects ---- */

static enum status check_slots(struct layer_state *state, struct bytes body)
{
    uint64_t last_slot = 0;
    uint32_t tags = 0;
    for (size_t at = 0; at < body.size; at += STORED_SLOT_BYTES) {
        last_slot = max_u64(last_slot, load_u64(body.data + at));
        tags |= load_u32(body.data + at + 8);
    }
    if (last_slot / CUCKOO_BUCKET_SLOTS >= state->layer.shape.n_cells ||
        tags != cuckoo_low_bits(tags, state->layer.shape.tag_bits))
        return fail_with(STATUS_DAMAGED, "an effect's slot or tag does not fit the table");
    return STATUS_OK;
}

/* The part's slots are found without a branch, and fetched before the first is written. */
static void replay_slots(const struct layer *layer, struct bytes body, unsigned part,
                         unsigned n_parts)
{
    unsigned tag_bits = layer->shape.tag_bits;
    for (size_t left = body.size / STORED_SLOT_BYTES, n_slots; left > 0; left -= n_slots) {
        const char *items = body.data + body.size - left * STORED_SLOT_BYTES;
        struct chunk_bits own;
        n_slots = min_u64(left, CHUNK_KEYS);
        for (size_t first = 0; first < n_slots; first += GROUP_KEYS) {
            uint64_t bits = 0;
            for (size_t i = min_u64(first + GROUP_KEYS, n_slots); i-- > first;)
                bits = 2 * bits +
                       (effect_part(load_u64(items + i * STORED_SLOT_BYTES), n_parts) == part);
            own.words[first / GROUP_KEYS] = bits;
        }
        FOR_EACH_BIT (i, &own, n_slots)
            __builtin_prefetch((char *)layer->table +
                                   load_u64(items + i * STORED_SLOT_BYTES) * tag_bits / 8,
                               1, 2);
        FOR_EACH_BIT (i, &own, n_slots)
            cuckoo_slot_put(layer->table, tag_bits, load_u64(items + i * STORED_SLOT_BYTES),
                            load_u32(items + i * STORED_SLOT_BYTES + 8));
    }
}

static void visit_slots(const struct layer *layer, struct bytes body, effects_lines_fn *visit,
                        void *context)
{
    for (size_t at = 0; at < body.size; at += STORED_SLOT_BYTES)
        visit(context, layer, slot_line(&layer->shape, load_u64(body.data + at)), 1);
}

static enum status replay_copies(struct layer_state *state, struct bytes body)
{
    return copies_load(&state->copies, body);
}

static const struct effect_row effects[N_EFFECT_TYPES] = {
    [EFFECT_CUCKOO_SLOTS] = {0, STORED_SLOT_BYTES, check_slots, visit_slots, NULL, replay_slots},
    [EFFECT_CUCKOO_COPIES] = {0, COPY_COUNT_BYTES, replay_copies, NULL, NULL, NULL},
};

static const struct layout_sample samples[] = {
    {"cuckoo, 8-bit tags", .error_rate = 5e-2, .tag_bits = 8},
    {"cuckoo, 16-bit tags", .error_rate = 1e-3, .tag_bits = 16},
    {"cuckoo, 32-bit tags", .error_rate = 1e-6, .tag_bits = 32},
    {"cuckoo in layers", .error_rate = 1e-3, .layered = true},
    {"cuckoo behind a sieve", .error_rate = 1e-6, .tag_bits = 32, .sieved = true},
    {.name = NULL},
};

const struct layout cuckoo_layout = {
    .name = "cuckoo",
    .title = "cuckoo",
    .stored_name = "cuckoo-2x4",
    .samples = samples,
    .has_tags = true,
    .counts_copies = true,
    .plan = plan,
    .validate = validate,
    .rate = rate_of,
    .add_stats = add_stats,
    .query = query,
    .confirm = confirm,
    .count = cuckoo_count,
    .probed_lines = probed_lines,
    .key_lines = key_lines,
    .plan_sieve = plan_sieve,
    .fold_lines = fold_lines,
    .room = cuckoo_room,
    .write_threads = batch_threads,
    .add = cuckoo_add,
    .add_whole = cuckoo_add_whole,
    .delete_keys = cuckoo_delete,
    .effects = effects,
    .parallel = &cuckoo_parallel,
};
