/* bloom.c: the Bloom layout: its error rate, its sizes, and how it is read. See probe.h. */
#include "filter/bloom/bloom.h"

#include <inttypes.h>

#include "filter/bloom/probe.h"
#include "filter/parallel.h"
#include "filter/plan.h"

/* ---- The error rate, and the smallest table that has it ---- */

#define SATURATED_KEYS_PER_BLOCK 700.0 /* passes 99.98%; exp(-x) underflows soon after */

/* A block's load is Poisson, and a word in which j keys set a bit has 1 - (63/64)^j of them set.
 * Full blocks pass far more than their share, which the textbook formula leaves out. */
static double stage_rate(double keys_per_block)
{
    if (keys_per_block >= SATURATED_KEYS_PER_BLOCK)
        return 1;
    int max_load = (int)(keys_per_block + 10 * sqrt(keys_per_block)) + 20;
    double rate = 0, chance = exp(-keys_per_block), clear = 1;
    for (int load = 1; load <= max_load; load++) {
        chance *= keys_per_block / load;
        clear *= 63.0 / 64;
        double two_words = (1 - clear) * (1 - clear), four_words = two_words * two_words;
        rate += chance * four_words * four_words;
    }
    return rate;
}

static double rate_of(const struct layer_shape *shape, double n_keys)
{
    return pow(stage_rate(n_keys / (double)shape->n_cells), shape->n_stages);
}

static bool validate(struct layer *layer, const struct layer *previous)
{
    (void)previous;
    const struct layer_shape *shape = &layer->shape;
    layer->size_bytes = shape->n_cells * shape->n_stages * LINE_BYTES;
    return shape->n_stages >= 1 && shape->n_stages <= BLOOM_MAX_STAGES && shape->tag_bits == 0 &&
           shape->pair_bits == 0;
}

static double most_keys_per_block(double rate)
{
    double low = 1e-12, high = SATURATED_KEYS_PER_BLOCK;
    while (high > low * 1.0001) {
        double middle = sqrt(low * high);
        if (stage_rate(middle) > rate)
            high = middle;
        else
            low = middle;
    }
    return low;
}

static struct layer layer_of(const struct filter_spec *spec, uint64_t capacity, uint64_t n_blocks,
                             unsigned n_stages)
{
    struct layer_shape shape = {
        .kind = FILTER_BLOOM, .n_cells = n_blocks, .n_stages = (uint8_t)n_stages};
    shape.salt = spec->unsalted ? 0 : shape_salt(&shape);
    return (struct layer){
        .shape = shape, .size_bytes = shape.n_cells * n_stages * LINE_BYTES, .capacity = capacity};
}

static enum status size_layer(const struct filter_spec *spec, uint64_t capacity, double rate,
                              struct layer *out)
{
    /* The model gives the mean over all filters, so without margins half would miss the rate. A
     * false positive at its add is not counted either, and on average under rate / 2 of adds are.
     */
    double n_keys = (double)capacity / (1 - rate / 2);
    n_keys += 3 * sqrt(n_keys);
    double design_rate = 0.9 * rate;

    /* A stage costs every member another memory access, so it must save 3%. Records are mostly
     * added, and a filter that may grow is not short of memory. Unsalted ones must keep their sizes
     * to merge with each other. */
    bool is_roomy = key_format_has_records(spec->key_format) && spec->expansion != 0;
    double saving = is_roomy && !spec->unsalted ? 0.1 : 0.03;
    double n_blocks = INFINITY;
    unsigned n_stages = 1;
    for (unsigned tried = 1; tried <= n_stages + 2 && tried <= BLOOM_MAX_STAGES; tried++) {
        double blocks = ceil(n_keys / most_keys_per_block(pow(design_rate, 1.0 / tried)));
        if (blocks * tried < (1 - saving) * n_blocks * n_stages) {
            n_blocks = blocks;
            n_stages = tried;
        }
    }

    enum status status = plan_check_size(n_blocks * n_stages * LINE_BYTES);
    if (status != STATUS_OK)
        return status;
    *out = layer_of(spec, capacity, (uint64_t)n_blocks, n_stages);
    return STATUS_OK;
}

/* ---- Each layer's capacity, and its share of the rate ---- */

/* Shares that add up to 1 over any number of layers. A geometric series would make each layer cost
 * more bits a key than the last; this one is flat for as long as most filters grow. */
static double series_share(size_t index)
{
    double number = (double)index + 1;
    return number <= 20 ? 1.0 / 24 : 10 / (3 * number * (number - 1));
}

static double growth_share(const struct filter_spec *spec, size_t index)
{
    if (spec->expansion == 0)
        return 1;
    if (spec->default_sized)
        return series_share(index);
    return index == 0 ? 0.5 : 0.5 * series_share(index - 1);
}

static double generation_share(const struct filter_spec *spec, size_t index)
{
    if (spec->expansion == 0)
        return 0.5;
    return index < GENERATION_PLANNED_LAYERS
               ? 0.4
               : 0.2 * series_share(index - GENERATION_PLANNED_LAYERS);
}

static uint64_t steady_capacity(const struct filter_spec *spec)
{
    uint64_t even = divide_up(spec->capacity, WINDOW_SPANS);
    return even + even / 4;
}

static uint64_t capacity_at(const struct filter_spec *spec, struct layer_state *const *layers,
                            size_t index)
{
    if (index == 0)
        return spec->window_ms ? steady_capacity(spec) : spec->capacity;
    if (index == 1 && spec->window_ms)
        return max_u64(spec->capacity - steady_capacity(spec), 1);
    return plan_capacity(spec, index, &layers[index - 1]->layer);
}

/* The most that a later table may take, if the tables of all the layers that lead to p * 2^62 keys
 * are to leave those keys their quarter of the rate. The shares fall evenly to 0, so the cost lies
 * in the last layers. Filters that would first pass the largest table pay nothing. */
static double deep_table_rate(const struct filter_spec *spec, struct layer_state *const *layers,
                              size_t index)
{
    double left = 0.75 * spec->error_rate, room = ldexp(spec->error_rate, 62);
    if (index == 0 || spec->unsalted || spec->window_ms || room > (double)FILTER_MAX_TABLE_BYTES)
        return 1;
    for (size_t i = 0; i < index; i++) {
        left -= rate_of(&layers[i]->layer.shape, (double)layers[i]->layer.capacity);
        room -= (double)layers[i]->layer.capacity;
    }
    size_t end = index;
    double capacity = (double)layers[index - 1]->layer.capacity;
    while (room > 0) {
        capacity *= plan_expansion(spec, end++);
        room -= capacity;
    }
    return end > index && left > 0 ? 2 * left / (double)(end - index + 1) : 1;
}

/* For a layer whose share does not cover its own digests' collisions. Those of all layers then get
 * a quarter of the whole rate, or what is left of it, and the last layer is cut to fit. */
static enum status plan_near_floor(const struct filter_spec *spec,
                                   struct layer_state *const *layers, size_t index, bool is_ended,
                                   struct layer *out)
{
    double left = spec->error_rate / (spec->window_ms ? WINDOW_GENERATIONS : 1);
    double room = ceil(ldexp(left / 4, 64));
    for (size_t i = 0; i < index; i++) {
        left -= plan_full_rate(&layers[i]->layer);
        room -= (double)layers[i]->layer.capacity;
    }
    /* Halving a table's rate costs only 1.5 bits a key. */
    double rate = fmin(left / 128, deep_table_rate(spec, layers, index));
    room = fmin(room, ldexp(left - rate, 64));
    if (is_ended || room < 1)
        return fail_with(STATUS_FULL,
                         "with 64-bit digests, more keys would pass its error rate of %g",
                         spec->error_rate);
    return size_layer(spec, min_u64(capacity_at(spec, layers, index), (uint64_t)room), rate, out);
}

static enum status plan(const struct filter_spec *spec, struct layer_state *const *layers,
                        size_t index, struct layer *out)
{
    uint64_t capacity = capacity_at(spec, layers, index);
    /* There may be millions of default filters that never grow. Their share would take five blocks.
     * Three pass 0.15 of the rate, which the later layers' margins leave over. */
    if (index == 0 && state_is_default(spec)) {
        *out = layer_of(spec, capacity, 3, 1);
        return STATUS_OK;
    }
    double share = spec->window_ms ? generation_share(spec, index) / WINDOW_GENERATIONS
                                   : growth_share(spec, index);
    double rate = spec->error_rate * share, floor = plan_floor(capacity);
    bool follows_cut =
        index > 1 && layers[index - 1]->layer.capacity < capacity_at(spec, layers, index - 1);
    if (rate > floor && !follows_cut)
        return size_layer(spec, capacity, fmin(rate - floor, deep_table_rate(spec, layers, index)),
                          out);
    if (index > 0)
        return plan_near_floor(spec, layers, index, follows_cut, out);

    /* With an absurd capacity, the size is the more useful complaint. */
    if (rate > plan_floor(1) && size_layer(spec, capacity, rate, out) != STATUS_OK)
        return STATUS_NO_MEMORY;
    return fail_with(STATUS_INVALID,
                     "an error rate of %g is out of reach for %" PRIu64
                     " keys with 64-bit digests: the floor is %.3g",
                     spec->error_rate, capacity, floor / share);
}

/* ---- Reading ---- */

static void add_stats(const struct layer_state *state, struct filter_stats *stats)
{
    uint64_t n_keys = state->layer.n_keys - min_u64(state->n_repeats, state->layer.n_keys);
    stats->n_keys += n_keys;
    stats->estimated_distinct_keys += n_keys;
}

/* A lone key has no others to hide its wait for memory. Branches let the core guess the answer, and
 * go on to the caller's next key meanwhile. */
static bool has_key(const struct layer *layer, uint64_t digest)
{
    for (unsigned stage = 0; stage < layer->shape.n_stages; stage++) {
        uint64_t hash = bloom_stage_hash(digest, stage),
                 pattern = bloom_pattern(&layer->shape, hash);
        const uint64_t *block = (const void *)layer_stage(layer, stage);
        block += bloom_block(&layer->shape, hash) * BLOOM_BLOCK_WORDS;
#pragma GCC unroll 8
        for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
            if (!(block[word] >> bloom_bit(pattern, word) & 1))
                return false;
    }
    return true;
}

/* The last stage goes first: keys that come from a sieve are known to pass the first one, so only
 * the others can rule them out. */
static void confirm(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                    const uint8_t *clues, size_t n_keys, struct chunk_bits *passed)
{
    uint64_t hashes[CHUNK_KEYS];
    unsigned stage = layer->shape.n_stages - 1U;
    for (size_t i = 0; stage > 0 && i < n_keys; i++)
        hashes[i] = bloom_stage_hash(digests[i], stage);
    simd->bloom_test(layer_stage(layer, stage), &layer->shape, stage > 0 ? hashes : digests, n_keys,
                     passed->words);
    while (stage-- > 0) {
        uint16_t origins[CHUNK_KEYS];
        size_t n_left = 0;
        FOR_EACH_BIT (i, passed, n_keys) {
            hashes[n_left] = bloom_stage_hash(digests[i], stage);
            origins[n_left] = (uint16_t)i;
            n_left += !clues || clues[i] <= stage;
        }
        if (n_left == 0)
            return;
        struct chunk_bits again;
        simd->bloom_test(layer_stage(layer, stage), &layer->shape, hashes, n_left, again.words);
        struct chunk_bits failed = chunk_not(&again, n_left);
        FOR_EACH_BIT (i, &failed, n_left)
            passed->words[origins[i] / GROUP_KEYS] ^= UINT64_C(1) << origins[i] % GROUP_KEYS;
    }
}

static void query(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed)
{
    if (n_keys == 1)
        passed->words[0] = has_key(layer, *digests);
    else
        confirm(simd, layer, digests, NULL, n_keys, passed);
}

static inline uint64_t key_line(const struct layer_shape *shape, uint64_t fold, uint64_t digest,
                                unsigned stage)
{
    return stage * shape->n_cells + bloom_block(shape, bloom_stage_hash(digest, stage)) / fold;
}

_Static_assert((int)BLOOM_MAX_STAGES <= (int)LAYOUT_MAX_KEY_LINES, "a line for each stage");

static size_t probed_lines(const struct layer_shape *shape, uint64_t digest,
                           struct line_span *spans)
{
    for (unsigned stage = 0; stage < shape->n_stages; stage++)
        spans[stage].first = spans[stage].last = key_line(shape, 1, digest, stage);
    return shape->n_stages;
}

static size_t key_lines(const struct table_view *view, uint64_t digest, uint64_t *lines,
                        char (*planted)[LINE_BYTES])
{
    for (unsigned stage = 0; stage < view->shape.n_stages; stage++) {
        lines[stage] = key_line(&view->shape, view->fold, digest, stage);
        memset(planted[stage], 0xFF, LINE_BYTES);
    }
    return view->shape.n_stages;
}

/* ---- The sieve: the first stage, with each `fold` neighbouring blocks ORed into one ---- */

static void plan_sieve(struct sieve *sieve, uint64_t fold)
{
    sieve->fold = sieve->view.fold = fold;
    sieve->n_source_lines = sieve->view.shape.n_cells;
    sieve->view.shape.n_stages = 1;
}

static void fold_lines(const char *lines, uint64_t n_lines, uint64_t fold, char *out)
{
    const uint64_t *words = (const void *)lines;
    for (uint64_t line = 0; line < n_lines; out += LINE_BYTES) {
        uint64_t folded[BLOOM_BLOCK_WORDS] = {0};
        for (uint64_t end = min_u64(line + fold, n_lines); line < end; line++)
#pragma GCC unroll 8
            for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
                folded[word] |= words[line * BLOOM_BLOCK_WORDS + word];
        memcpy(out, folded, sizeof folded);
    }
}

/* ---- Effects ---- */

static enum status replay_keys(struct layer_state *state, struct bytes body)
{
    uint64_t digests[CHUNK_KEYS];
    for (size_t at = 0; at < body.size; at += sizeof digests) {
        size_t size = min_u64(body.size - at, sizeof digests);
        memcpy(digests, body.data + at, size);
        struct chunk_bits changed;
        bloom_set_chunk(simd_fastest(), &state->layer, digests, size / sizeof *digests, &changed);
    }
    return STATUS_OK;
}

static void visit_keys(const struct layer *layer, struct bytes body, effects_lines_fn *visit,
                       void *context)
{
    const struct layer_shape shape = layer->shape; /* which the calls cannot change */
    for (size_t at = 0; at < body.size; at += sizeof(uint64_t))
        for (unsigned stage = 0; stage < shape.n_stages; stage++)
            visit(context, layer, key_line(&shape, 1, load_u64(body.data + at), stage), 1);
}

static enum status check_lines(struct layer_state *state, struct bytes body)
{
    uint64_t first_line = load_u64(body.data), n_lines = body.size / LINE_BYTES;
    uint64_t n_table_lines = state->layer.size_bytes / LINE_BYTES;
    if (first_line > n_table_lines || n_lines > n_table_lines - first_line)
        return fail_with(STATUS_DAMAGED, "an effect's lines lie outside the table");
    return STATUS_OK;
}

static void replay_lines(const struct layer *layer, struct bytes body, unsigned part,
                         unsigned n_parts)
{
    uint64_t first_line = load_u64(body.data);
    uint64_t *words = (uint64_t *)layer->table + first_line * BLOOM_BLOCK_WORDS;
    for (size_t line = 0; line < body.size / LINE_BYTES; line++)
        if (effect_part(first_line + line, n_parts) == part)
            for (size_t i = line * BLOOM_BLOCK_WORDS; i < (line + 1) * BLOOM_BLOCK_WORDS; i++)
                words[i] |= load_u64(body.data + (1 + i) * sizeof *words);
}

static void visit_lines(const struct layer *layer, struct bytes body, effects_lines_fn *visit,
                        void *context)
{
    visit(context, layer, load_u64(body.data), body.size / LINE_BYTES);
}

static const struct effect_row effects[N_EFFECT_TYPES] = {
    [EFFECT_BLOOM_KEYS] = {0, sizeof(uint64_t), replay_keys, visit_keys, bloom_set_shared, NULL},
    [EFFECT_BLOOM_LINES] = {sizeof(uint64_t), LINE_BYTES, check_lines, visit_lines, NULL,
                            replay_lines},
};

static const struct layout_sample samples[] = {
    {"Bloom", .error_rate = 1e-3},
    {"Bloom in stages", .error_rate = 1e-6},
    {"Bloom in layers", .error_rate = 1e-2, .layered = true},
    {"Bloom behind a sieve", .error_rate = 1e-3, .sieved = true},
    {.name = NULL},
};

const struct layout bloom_layout = {
    .name = "bloom",
    .title = "Bloom",
    .stored_name = "bloom-512-staged",
    .samples = samples,
    .has_windows = true,
    .plan = plan,
    .validate = validate,
    .rate = rate_of,
    .add_stats = add_stats,
    .query = query,
    .confirm = confirm,
    .probed_lines = probed_lines,
    .key_lines = key_lines,
    .plan_sieve = plan_sieve,
    .fold_lines = fold_lines,
    .room = bloom_room,
    .add = bloom_add,
    .add_whole = bloom_add_whole,
    .add_groups = bloom_add_groups,
    .merge_lines = bloom_merge_lines,
    .effects = effects,
    .parallel = &bloom_parallel,
};
