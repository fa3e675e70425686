/* plan.c: the size and rate of each layer. The rates of all layers add up to at most the spec's. */
#include "filter/plan.h"

#include <inttypes.h>

#include "filter/sizing.h"

/* Leaves room for the one expired layer that stays until the next generation exists. */
enum { GENERATION_MAX_LAYERS = (FILTER_MAX_LAYERS - 1) / WINDOW_GENERATIONS };

enum status plan_check_spec(const struct filter_spec *spec)
{
    struct key_format format = spec->key_format;
    if (spec->kind != FILTER_BLOOM && spec->kind != FILTER_CUCKOO)
        return fail_with(STATUS_INVALID, "the kind must be bloom or cuckoo");
    if (format.type != KEY_TEXT && format.type != KEY_HEX && format.type != KEY_INT)
        return fail_with(STATUS_INVALID, "the key type must be text, hex or int");
    if (format.hex_bytes > (format.type == KEY_HEX ? KEY_MAX_HEX_BYTES : 0))
        return fail_with(STATUS_INVALID, "only hex keys have a fixed length, of at most %d bytes",
                         KEY_MAX_HEX_BYTES);
    if (!(spec->error_rate > 0 && spec->error_rate < 1))
        return fail_with(STATUS_INVALID, "the error rate must be between 0 and 1, not %g",
                         spec->error_rate);
    if (spec->capacity == 0)
        return fail_with(STATUS_INVALID, "the capacity must be 1 or more");
    unsigned bits = spec->tag_bits;
    if (bits != 0 && (spec->kind != FILTER_CUCKOO || (bits != 8 && bits != 16 && bits != 32)))
        return fail_with(STATUS_INVALID, "only a cuckoo filter has tags, of 8, 16 or 32 bits");
    if (spec->window_ms != 0 && spec->kind != FILTER_BLOOM)
        return fail_with(STATUS_INVALID, "only a Bloom filter can have a window");
    if (spec->no_renew && spec->window_ms == 0)
        return fail_with(STATUS_INVALID, "NORENEW needs a window");
    if (spec->window_ms > FILTER_MAX_WINDOW_MS)
        return fail_with(STATUS_INVALID, "a window is at most %" PRIu64 " ms",
                         FILTER_MAX_WINDOW_MS);
    return STATUS_OK;
}

static uint64_t saturating_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

/* Every layer slows every miss, and equal layers would end at 128 times the first. */
static uint32_t expansion_at(const struct filter_spec *spec, size_t index)
{
    return spec->expansion == 1 && index >= FILTER_MAX_EQUAL_LAYERS ? 2 : spec->expansion;
}

/* ---- Bloom ---- */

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

/* A generation starts with a layer for steady traffic, and a second takes the rest of the window's
 * capacity if that all comes at once. */
enum { GENERATION_PLANNED_LAYERS = 2 };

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

static uint64_t bloom_capacity(const struct filter_spec *spec, struct layer_state *const *layers,
                               size_t index)
{
    if (index == 0)
        return spec->window_ms ? steady_capacity(spec) : spec->capacity;
    if (index == 1 && spec->window_ms)
        return max_u64(spec->capacity - steady_capacity(spec), 1);
    return saturating_product(layers[index - 1]->layer.capacity, expansion_at(spec, index));
}

static enum status plan_bloom(const struct filter_spec *spec, struct layer_state *const *layers,
                              size_t index, struct layer *out)
{
    uint64_t capacity = bloom_capacity(spec, layers, index);
    double share = spec->window_ms ? generation_share(spec, index) / WINDOW_GENERATIONS
                                   : growth_share(spec, index);
    double rate = spec->error_rate * share, floor = sizing_floor(capacity);
    if (rate > floor)
        return sizing_bloom(capacity, rate - floor, out);

    /* With an absurd capacity, the size is the more useful complaint. */
    if (rate > sizing_floor(1) && sizing_bloom(capacity, rate, out) != STATUS_OK)
        return STATUS_NO_MEMORY;
    return fail_with(index == 0 ? STATUS_INVALID : STATUS_FULL,
                     "an error rate of %g is out of reach for %" PRIu64
                     " keys with 64-bit digests: the floor is %.3g",
                     spec->error_rate, capacity, floor / share);
}

/* ---- Cuckoo ---- */

static double full_rate(const struct layer *layer)
{
    return sizing_rate(&layer->shape, layer->capacity) + sizing_floor(layer->capacity);
}

/* Takes the narrowest tag that keeps the sum of the layers' rates within the spec's, and that
 * leaves enough of it for all further layers to follow at 32 bits. */
static enum status plan_cuckoo(const struct filter_spec *spec, struct layer_state *const *layers,
                               size_t index, struct layer *out)
{
    uint64_t capacity = spec->capacity;
    double n_buckets = sizing_cuckoo_buckets(capacity);
    bool given = index == 0 && spec->tag_bits != 0;
    unsigned bits = given ? spec->tag_bits : 8;
    if (index > 0) {
        const struct layer *last = &layers[index - 1]->layer;
        capacity = saturating_product(last->capacity, expansion_at(spec, index));
        n_buckets = (double)last->shape.n_cells * expansion_at(spec, index);
        bits = last->shape.tag_bits;
    }

    double spent = 0;
    for (size_t i = 0; i < index; i++)
        spent += full_rate(&layers[i]->layer);
    const struct layer_shape widest = {.kind = FILTER_CUCKOO, .n_cells = 1, .tag_bits = 32};
    double kept = spec->expansion ? FILTER_MAX_LAYERS * sizing_rate(&widest, 4) : 0;

    for (;; bits *= 2) {
        unsigned pair_bits = index > 0 ? layers[0]->layer.shape.pair_bits : bits;
        enum status status = sizing_cuckoo(capacity, n_buckets, bits, pair_bits, out);
        if (status != STATUS_OK)
            return status;
        bool final = given || bits == 32;
        if (spent + full_rate(out) + (final ? 0 : kept) <= spec->error_rate)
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
                     spec->error_rate, bits, full_rate(out));
}

enum status plan_next_layer(const struct filter_spec *spec, struct layer_state *const *layers,
                            size_t n_layers, struct layer *out)
{
    size_t n_planned = spec->window_ms ? GENERATION_PLANNED_LAYERS : 1;
    size_t max_layers = spec->window_ms ? GENERATION_MAX_LAYERS : FILTER_MAX_LAYERS;
    enum status status;
    if (n_layers >= n_planned && spec->expansion == 0)
        status = fail_with(STATUS_FULL, "it may not grow past %" PRIu64 " keys", spec->capacity);
    else if (n_layers >= max_layers)
        status = fail_with(STATUS_FULL, "it has reached the limit of %zu layers", max_layers);
    else if (spec->kind == FILTER_BLOOM)
        status = plan_bloom(spec, layers, n_layers, out);
    else
        status = plan_cuckoo(spec, layers, n_layers, out);
    if (status == STATUS_FULL)
        return fail_with(STATUS_FULL, "the filter is full: %s", status_message());
    return status;
}

enum status filter_plan(const struct filter_spec *spec, struct layer *out)
{
    enum status status = plan_check_spec(spec);
    return status == STATUS_OK ? plan_next_layer(spec, NULL, 0, out) : status;
}
