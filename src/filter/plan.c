/* plan.c: the limits on specs, tables and growth. */
#include "filter/plan.h"

#include <inttypes.h>

#include "filter/twins.h"

/* Leaves room for the one expired layer that stays until the next generation exists. */
enum { GENERATION_MAX_LAYERS = (FILTER_MAX_LAYERS - 1) / WINDOW_GENERATIONS };

enum status plan_check_spec(const struct layout *layout, const struct filter_spec *spec)
{
    if (!layout)
        return fail_with(STATUS_INVALID, "no kind of filter has the number %u", spec->kind);
    if (key_format_check(spec->key_format) != STATUS_OK)
        return STATUS_INVALID;
    if (!(spec->error_rate > 0 && spec->error_rate < 1))
        return fail_with(STATUS_INVALID, "the error rate must be between 0 and 1, not %g",
                         spec->error_rate);
    if (spec->capacity == 0)
        return fail_with(STATUS_INVALID, "the capacity must be 1 or more");
    unsigned bits = spec->tag_bits;
    if (bits != 0 && (!layout->has_tags || (bits != 8 && bits != 16 && bits != 32)))
        return fail_with(STATUS_INVALID, "only a cuckoo filter has tags, of 8, 16 or 32 bits");
    if (spec->window_ms != 0 && !layout->has_windows)
        return fail_with(STATUS_INVALID, "only a Bloom filter can have a window");
    if (spec->no_renew && spec->window_ms == 0)
        return fail_with(STATUS_INVALID, "NORENEW needs a window");
    if (spec->window_ms > FILTER_MAX_WINDOW_MS)
        return fail_with(STATUS_INVALID, "a window is at most %" PRIu64 " ms",
                         FILTER_MAX_WINDOW_MS);
    return STATUS_OK;
}

/* Every layer slows every miss, and equal layers would end at 128 times the first. */
uint32_t plan_expansion(const struct filter_spec *spec, size_t index)
{
    return spec->expansion == 1 && index >= FILTER_MAX_EQUAL_LAYERS ? 2 : spec->expansion;
}

uint64_t plan_capacity(const struct filter_spec *spec, size_t index, const struct layer *previous)
{
    uint64_t capacity;
    bool wraps = __builtin_mul_overflow(previous->capacity, plan_expansion(spec, index), &capacity);
    return wraps ? UINT64_MAX : capacity;
}

enum status plan_check_size(double size_bytes)
{
    if (size_bytes > (double)FILTER_MAX_TABLE_BYTES)
        return fail_with(STATUS_NO_MEMORY, "%.0f bytes are needed, but a table has at most 2^50",
                         size_bytes);
    return STATUS_OK;
}

enum status plan_next_layer(const struct filter *filter, struct layer_state *const *layers,
                            size_t n_layers, struct layer *out)
{
    const struct filter_spec *spec = filter->spec;
    struct layer_state *own[FILTER_MAX_LAYERS];
    n_layers = twins_pick(layers, n_layers, spec->unsalted, own);
    size_t n_planned = spec->window_ms ? GENERATION_PLANNED_LAYERS : 1;
    size_t max_layers = spec->window_ms ? GENERATION_MAX_LAYERS : FILTER_MAX_LAYERS;
    enum status status;
    if (n_layers >= n_planned && spec->expansion == 0)
        status = fail_with(STATUS_FULL, "it may not grow past %" PRIu64 " keys", spec->capacity);
    else if (n_layers >= max_layers)
        status = fail_with(STATUS_FULL, "it has reached the limit of %zu layers", max_layers);
    else
        status = filter->more->layout->plan(spec, own, n_layers, out);
    if (status == STATUS_FULL)
        return fail_with(STATUS_FULL, "the filter is full: %s", status_message());
    return status;
}

static uint64_t plan_all_layers(const struct filter_spec *spec)
{
    const struct filter outline = {
        .more = &(struct filter_more){*spec, .layout = layout_of(spec->kind)}};
    struct layer_state states[FILTER_MAX_LAYERS], *layers[FILTER_MAX_LAYERS];
    uint64_t n_keys = 0;
    struct layer next;
    for (size_t i = 0; plan_next_layer(&outline, layers, i, &next) == STATUS_OK; i++) {
        states[i].layer = next;
        layers[i] = &states[i];
        n_keys += next.capacity;
    }
    return n_keys;
}

/* Clients ask before each batch, and most have few kinds of filter. */
uint64_t filter_max_keys(const struct filter_spec *spec)
{
    static _Thread_local struct {
        uint64_t hash, n_keys;
    } recent[16];
    uint64_t rate_bits;
    memcpy(&rate_bits, &spec->error_rate, sizeof rate_bits);
    const uint64_t fields[] = {spec->kind,      spec->capacity,      rate_bits,
                               spec->expansion, spec->default_sized, spec->tag_bits,
                               spec->window_ms, spec->unsalted};
    uint64_t hash = MIX_GOLDEN;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        hash = mix64(hash ^ fields[i]);
    size_t place = hash % COUNT_OF(recent);
    if (recent[place].hash != hash) {
        recent[place].hash = hash;
        recent[place].n_keys = plan_all_layers(spec);
    }
    return recent[place].n_keys;
}
