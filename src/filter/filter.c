/* filter.c: the calls that are the same for every layout. */
#include "filter/filter.h"

#include <assert.h>
#include <inttypes.h>

#include "base/bitmap.h"
#include "filter/foreign/frozen.h"
#include "filter/foreign/imported.h"
#include "filter/growth.h"
#include "filter/plan.h"
#include "filter/twins.h"
#include "filter/window.h"

const char *filter_kind_name(enum filter_kind kind)
{
    return layout_of(kind)->name;
}

enum status filter_plan(const struct filter_spec *spec, struct layer *out)
{
    const struct layout *layout = layout_of(spec->kind);
    enum status status = plan_check_spec(layout, spec);
    return status == STATUS_OK ? layout->plan(spec, NULL, 0, out) : status;
}

enum status filter_new(const struct filter_spec *spec, struct filter_memory memory,
                       struct filter **out)
{
    struct layer first;
    struct filter *filter = NULL;
    enum status status = filter_plan(spec, &first);
    if (status == STATUS_OK)
        status = state_new(spec, memory, true, &filter);
    if (status == STATUS_OK)
        status = state_append_layer(filter, &first);
    if (status != STATUS_OK) {
        filter_free(filter);
        return status;
    }
    *out = filter;
    return STATUS_OK;
}

const struct filter_spec *filter_spec(const struct filter *filter)
{
    return filter->spec;
}

size_t filter_n_layers(const struct filter *filter)
{
    return filter->n_layers;
}

uint64_t filter_table_bytes(const struct filter *filter)
{
    uint64_t size_bytes = filter->more->frozen ? filter->more->frozen->whole.size_bytes : 0;
    for (size_t i = 0; i < filter->n_layers; i++)
        size_bytes += filter->layers[i]->layer.size_bytes;
    return size_bytes;
}

const struct layer *filter_layer(const struct filter *filter, size_t index)
{
    assert(index < filter->n_layers);
    return &filter->layers[index]->layer;
}

void filter_stats(const struct filter *filter, struct filter_stats *out)
{
    struct shown shown;
    window_show(filter, filter_now(filter), &shown);
    struct filter_stats stats = {.n_deletes = filter->more->n_deletes,
                                 .n_layers = filter->n_layers,
                                 .first_capacity = filter->spec->capacity,
                                 .table_bytes = filter_table_bytes(filter),
                                 .host_bytes = state_own_bytes(filter),
                                 .estimated_error_rate = shown.everything};
    const struct frozen *frozen = filter->more->frozen;
    if (frozen) {
        stats.capacity = stats.n_keys = stats.estimated_distinct_keys = frozen->n_keys;
        stats.n_frozen_keys = frozen->n_keys;
        stats.first_capacity = filter->layers[0]->layer.capacity;
        stats.n_frozen_layers = frozen->n_layers;
        stats.estimated_error_rate = frozen->error_rate;
    }
    for (size_t i = 0; i < filter->n_layers; i++) {
        const struct layer *layer = &filter->layers[i]->layer;
        stats.capacity += twins_include(filter, layer) ? 0 : layer->capacity;
        stats.host_bytes += state_charged_bytes(filter->layers[i]);
    }
    for (size_t i = 0; i < shown.n_layers; i++) {
        const struct layer *layer = &shown.layers[i]->layer;
        filter->more->layout->add_stats(shown.layers[i], &stats);
        double rate = filter->more->layout->rate(&layer->shape, (double)layer->n_keys);
        rate += (1 - rate) * plan_floor(layer->n_keys);
        stats.estimated_error_rate += (1 - stats.estimated_error_rate) * rate;
    }
    if (filter->spec->window_ms != 0)
        stats.capacity = filter->spec->capacity;
    /* Copies use up only the capacity of a filter that may not grow. */
    uint64_t n_used = filter->spec->expansion == 0 ? stats.n_keys : stats.estimated_distinct_keys;
    stats.fill = (double)n_used / (double)stats.capacity;
    *out = stats;
}

uint64_t filter_stats_max_keys(const struct filter_stats *stats, struct filter_spec spec)
{
    spec.capacity = stats->first_capacity;
    return stats->n_frozen_keys + filter_max_keys(&spec);
}

uint64_t filter_unwritten_bytes(const struct filter *filter, size_t n_keys)
{
    /* With 16 keys for each huge page, hardly one is still untouched. */
    const struct layer *open = &state_open_layer(filter)->layer;
    if (open->n_keys / 16 < divide_up(open->size_bytes, 2 * MiB))
        return open->size_bytes;
    uint64_t factor = filter->spec->window_ms ? 2 : min_u64(filter->spec->expansion, 1024);
    return growth_room(filter) < n_keys ? factor * open->size_bytes : 0;
}

static enum status fail_adds(const struct layout *layout)
{
    return fail_with(
        STATUS_WRONG_KIND,
        "a %s filter takes no adds: `filterd build` makes it from all its keys at once",
        layout->title);
}

static enum status fail_deletes(void)
{
    return fail_with(STATUS_WRONG_KIND, "only a cuckoo filter can delete keys");
}

enum status filter_check_adds(enum filter_kind kind)
{
    return layout_of(kind)->add ? STATUS_OK : fail_adds(layout_of(kind));
}

enum status filter_check_deletes(enum filter_kind kind)
{
    return layout_of(kind)->delete_keys ? STATUS_OK : fail_deletes();
}

bool filter_shares_write(const struct filter *filter, size_t n_keys)
{
    const struct layout *layout = filter->more->layout;
    return !filter->more->frozen && layout->write_threads && layout->write_threads(filter, n_keys);
}

static void clear_answers(uint8_t *answers, size_t n_keys, size_t *n_applied)
{
    if (n_keys > 0)
        memset(answers, 0, bitmap_bytes(n_keys));
    *n_applied = 0;
}

enum status filter_add(struct filter *filter, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied,
                       struct buffer *effects)
{
    clear_answers(was_new, n_keys, n_applied);
    if (filter->more->frozen)
        return fail_imported_digests();
    if (!filter->more->layout->add)
        return fail_adds(filter->more->layout);
    struct change change = {.filter = filter, .effects = effects};
    enum status status =
        filter->more->layout->add(&change, digests, n_keys, mode, was_new, n_applied);
    change_finish(&change);
    return status;
}

enum status filter_add_whole(struct filter *filter, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new, struct buffer *effects)
{
    clear_answers(was_new, n_keys, &(size_t){0});
    if (filter->more->frozen)
        return fail_imported_digests();
    if (!filter->more->layout->add)
        return fail_adds(filter->more->layout);
    struct change change = {.filter = filter, .effects = effects};
    enum status status = filter->more->layout->add_whole(&change, digests, n_keys, was_new);
    change_finish(&change);
    return status;
}

enum status filter_delete(struct filter *filter, const uint64_t *digests, size_t n_keys,
                          uint8_t *removed, size_t *n_applied, struct buffer *effects)
{
    clear_answers(removed, n_keys, n_applied);
    if (filter->more->frozen)
        return fail_imported_digests();
    if (!filter->more->layout->delete_keys)
        return fail_deletes();
    struct change change = {.filter = filter, .effects = effects};
    enum status status =
        filter->more->layout->delete_keys(&change, digests, n_keys, removed, n_applied);
    change_finish(&change);
    return status;
}

enum status filter_check_hex_bytes(const struct filter *filter, uint32_t hex_bytes)
{
    const struct key_format *format = &filter->spec->key_format;
    if (format->hex_bytes == hex_bytes || hex_bytes == 0)
        return STATUS_OK;
    if (format->type != KEY_HEX || hex_bytes > KEY_MAX_HEX_BYTES)
        return fail_with(STATUS_INVALID, "this filter takes no hex keys of %" PRIu32 " bytes",
                         hex_bytes);
    if (format->hex_bytes != 0)
        return fail_with(STATUS_INVALID,
                         "this filter's keys have %" PRIu32 " hex digits, not %" PRIu32,
                         2 * format->hex_bytes, 2 * hex_bytes);
    return STATUS_OK;
}

enum status filter_fix_hex_bytes(struct filter *filter, uint32_t hex_bytes, struct buffer *effects)
{
    enum status status = filter_check_hex_bytes(filter, hex_bytes);
    if (status != STATUS_OK || hex_bytes <= filter->spec->key_format.hex_bytes)
        return status;
    status = change_reserve_exactly(effects, EFFECT_HEADER_BYTES + STORED_FILTER_COUNTS_BYTES);
    if (status != STATUS_OK)
        return status;
    filter->more->spec.key_format.hex_bytes = hex_bytes;
    change_finish(
        &(struct change){.filter = filter, .effects = effects, .filter_counts_changed = true});
    return STATUS_OK;
}
