/* bulk.c: parallel inserts into a filter that nobody is reading. */
#include "filter/bulk.h"

#include <inttypes.h>

#include "filter/growth.h"
#include "filter/layout.h"
#include "filter/parallel.h"

static enum status fail_capacity(uint64_t n_keys, const struct layer *layer)
{
    return fail_with(STATUS_FULL, "%" PRIu64 " keys do not fit a capacity of %" PRIu64, n_keys,
                     layer->capacity);
}

static enum status check_fillable(const struct filter *filter, uint64_t n_keys)
{
    const struct layer_state *first = filter->layers[0];
    if (!filter->more->layout->parallel)
        return fail_with(STATUS_WRONG_KIND, "a %s filter cannot be filled in bulk",
                         filter->more->layout->title);
    if (filter->spec->window_ms != 0 || filter->n_layers > 1 || filter->more->frozen)
        return fail_with(STATUS_WRONG_KIND,
                         "a windowed, grown or imported filter cannot be filled in bulk");
    if (n_keys > growth_room(filter))
        return fail_capacity(first->layer.n_keys + first->n_repeats + n_keys, &first->layer);
    return STATUS_OK;
}

static void put_digests(void *context, const uint64_t *digests, size_t n_keys)
{
    struct bulk *bulk = context;
    for (size_t at = 0; at < n_keys; at += BULK_BATCH_KEYS)
        bulk->filter->more->layout->parallel->fill(bulk, digests + at,
                                                   min_u64(n_keys - at, BULK_BATCH_KEYS));
}

static enum status build(struct filter *filter, const struct digest_source *source)
{
    struct layer *layer = &filter->layers[0]->layer;
    if (layer->n_keys > 0)
        return filter_check_adds(layer->shape.kind);
    if (source->n_keys > layer->capacity)
        return fail_capacity(source->n_keys, layer);
    layer->n_keys = source->n_keys;
    return layout_of(layer->shape.kind)->build(layer, source);
}

enum status bulk_fill(struct filter *filter, const struct digest_source *source)
{
    if (layout_of(filter_spec(filter)->kind)->build)
        return build(filter, source);
    enum status status = check_fillable(filter, source->n_keys);
    if (status != STATUS_OK)
        return status;
    const struct parallel_writes *method = filter->more->layout->parallel;
    struct bulk bulk = {.filter = filter, .n_keys = source->n_keys};
    stripes_init(bulk.locks);
    status = source->visit(source->context, ALL_DIGESTS, put_digests, &bulk);
    enum status end_status = method->end_fill ? method->end_fill(&bulk) : STATUS_OK;
    filter->layers[0]->layer.n_keys += bulk.n_keys;
    buffer_free(&bulk.deferred);
    return end_status != STATUS_OK ? end_status : status;
}

struct array {
    const uint64_t *digests;
    size_t n_keys;
};

static enum status visit_array(void *context, struct digest_range range, digests_fn *take,
                               void *taker)
{
    (void)range;
    const struct array *array = context;
    /* A thread keeps its team, so the self-test's few keys must start none in the daemon. */
#pragma omp parallel for schedule(dynamic) if (array->n_keys > 4 * (size_t)BULK_BATCH_KEYS)
    for (size_t at = 0; at < array->n_keys; at += BULK_BATCH_KEYS)
        take(taker, array->digests + at, min_u64(array->n_keys - at, BULK_BATCH_KEYS));
    return STATUS_OK;
}

enum status bulk_add(struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    struct array array = {digests, n_keys};
    return bulk_fill(filter,
                     &(struct digest_source){n_keys, visit_array, &array, 1, BULK_SPARE_BYTES});
}
