/* state.c: making and freeing filters and their layers. */
#include "filter/state.h"

#include <assert.h>

#include "base/heap.h"
#include "filter/foreign/frozen.h"
#include "filter/simd/simd.h"

#define LONG_LIST_BYTES (FILTER_MAX_LAYERS * sizeof(struct layer_state *))

void *state_take_memory(struct budget *budget, uint64_t charge_bytes, size_t size_bytes)
{
    if (budget_take(budget, charge_bytes) != STATUS_OK)
        return NULL;
    void *memory = heap_alloc(size_bytes);
    if (!memory) {
        budget_give(budget, charge_bytes);
        (void)fail_no_memory();
    }
    return memory;
}

enum status state_new(const struct layout *layout, const struct filter_spec *spec,
                      struct filter_memory memory, struct filter **out)
{
    struct filter *filter = state_take_memory(memory.budget, sizeof *filter, sizeof *filter);
    if (!filter)
        return STATUS_NO_MEMORY;
    if (!memory.tables)
        memory.tables = &host_table_allocator;
    *filter = (struct filter){.spec = *spec,
                              .memory = memory,
                              .layout = layout,
                              .simd = simd_fastest(),
                              .layers = filter->short_list};
    *out = filter;
    return STATUS_OK;
}

uint64_t state_own_bytes(const struct filter *filter)
{
    const struct frozen *frozen = filter->frozen;
    return sizeof *filter + (filter->layers == filter->short_list ? 0 : LONG_LIST_BYTES) +
           (frozen ? frozen_own_bytes(frozen->n_layers) + frozen->whole.size_bytes : 0);
}

static enum status reserve_list(struct filter *filter, size_t n_layers)
{
    if (n_layers + (filter->frozen != NULL) > FILTER_MAX_LAYERS) /* an image lists that table too */
        return fail_with(STATUS_FULL, "the filter is full: it has no room for a generation");
    if (n_layers <= COUNT_OF(filter->short_list) || filter->layers != filter->short_list)
        return STATUS_OK;
    struct layer_state **list =
        state_take_memory(filter->memory.budget, LONG_LIST_BYTES, LONG_LIST_BYTES);
    if (!list)
        return STATUS_NO_MEMORY;
    filter->layers = memcpy(list, filter->short_list, sizeof filter->short_list);
    return STATUS_OK;
}

void state_trim_list(struct filter *filter)
{
    if (filter->layers == filter->short_list || filter->n_layers > COUNT_OF(filter->short_list))
        return;
    memcpy(filter->short_list, filter->layers, sizeof filter->short_list);
    heap_free(filter->layers, LONG_LIST_BYTES);
    budget_give(filter->memory.budget, LONG_LIST_BYTES);
    filter->layers = filter->short_list;
}

/* The caller has paid for `paid_bytes` of it. */
static enum status make_layer(struct filter_memory memory, const struct layer *planned,
                              uint64_t paid_bytes, struct layer_state **out)
{
    struct layer_state made = {
        .layer = *planned,
        .copies = {.budget = memory.budget, .n_buckets = planned->shape.n_cells}};
    made.layer.allocator = memory.tables;
    uint64_t charge_bytes = state_charged_bytes(&made) - paid_bytes;
    struct layer_state *state = state_take_memory(memory.budget, charge_bytes, sizeof *state);
    if (!state)
        return STATUS_NO_MEMORY;
    enum status status =
        memory.tables->alloc(memory.tables->context, planned->size_bytes, &made.layer.table);
    if (status != STATUS_OK) {
        heap_free(state, sizeof *state);
        budget_give(memory.budget, charge_bytes);
        return status;
    }
    *state = made;
    *out = state;
    return STATUS_OK;
}

enum status state_new_layer(struct filter *filter, const struct layer *planned, size_t n_ahead,
                            struct layer_state **out)
{
    enum status status = reserve_list(filter, filter->n_layers + n_ahead + 1);
    return status == STATUS_OK ? make_layer(filter->memory, planned, 0, out) : status;
}

enum status state_append_layer(struct filter *filter, const struct layer *planned)
{
    struct layer_state *state;
    enum status status = state_new_layer(filter, planned, 0, &state);
    if (status == STATUS_OK)
        filter->layers[filter->n_layers++] = state;
    return status;
}

/* Only windowed layers retire, and they have no copy counts. */
static void set_aside(struct filter *filter, struct layer_state *state, uint64_t kept_bytes)
{
    budget_give(filter->memory.budget, state_charged_bytes(state) - kept_bytes);
    state->next = filter->retired;
    filter->retired = state;
}

enum status state_replace_newest(struct filter *filter, const struct layer *planned)
{
    struct layer_state *old = state_newest(filter), **place = &filter->layers[filter->n_layers - 1];
    uint64_t kept_bytes = min_u64(state_charged_bytes(old),
                                  state_charged_bytes(&(struct layer_state){.layer = *planned}));
    enum status status = make_layer(filter->memory, planned, kept_bytes, place);
    if (status != STATUS_OK)
        return status;
    (*place)->layer.serial = old->layer.serial + 1;
    set_aside(filter, old, kept_bytes);
    return STATUS_OK;
}

void state_retire(struct filter *filter, size_t index)
{
    assert(index + 1 < filter->n_layers);
    set_aside(filter, filter->layers[index], 0);
    memmove(filter->layers + index, filter->layers + index + 1,
            (--filter->n_layers - index) * sizeof *filter->layers);
}

size_t state_index_of(const struct filter *filter, uint64_t serial)
{
    for (size_t i = filter->n_layers; i-- > 0;)
        if (filter->layers[i]->layer.serial == serial)
            return i;
    return filter->n_layers;
}

uint64_t filter_swap_budget(struct filter *filter, struct budget *budget)
{
    uint64_t charged_bytes = state_own_bytes(filter);
    filter->memory.budget = budget;
    for (size_t i = 0; i < filter->n_layers; i++) {
        filter->layers[i]->copies.budget = budget;
        charged_bytes += state_charged_bytes(filter->layers[i]);
    }
    return charged_bytes;
}

void filter_replace_table(struct filter *filter, size_t index, void *table,
                          const struct table_allocator *allocator)
{
    assert(index < filter->n_layers);
    filter->layers[index]->layer.table = table;
    filter->layers[index]->layer.allocator = allocator;
}

void state_free_layer(struct budget *budget, struct layer_state *state)
{
    const struct layer *layer = &state->layer;
    copies_free(&state->copies);
    layer->allocator->free(layer->allocator->context, layer->table, layer->size_bytes);
    budget_give(budget, state_charged_bytes(state));
    heap_free(state, sizeof *state);
}

void state_free_layers(struct budget *budget, struct layer_state *list)
{
    while (list) {
        struct layer_state *next = list->next;
        state_free_layer(budget, list);
        list = next;
    }
}

void filter_free_at_once(struct filter *filter)
{
    filter->frees_at_once = true;
}

bool filter_has_retired(const struct filter *filter)
{
    return filter->retired != NULL;
}

struct layer_state *filter_take_retired(struct filter *filter)
{
    struct layer_state *retired = filter->retired;
    filter->retired = NULL;
    return retired;
}

void filter_free_layers(struct layer_state *retired)
{
    state_free_layers(NULL, retired);
}

void filter_free(struct filter *filter)
{
    if (!filter)
        return;
    filter_free_retired(filter);
    while (filter->n_layers > 0)
        state_free_layer(filter->memory.budget, filter->layers[--filter->n_layers]);
    state_trim_list(filter);
    budget_give(filter->memory.budget, state_own_bytes(filter));
    if (filter->frozen) {
        const struct layer *whole = &filter->frozen->whole;
        if (whole->table)
            whole->allocator->free(whole->allocator->context, whole->table, whole->size_bytes);
        heap_free(filter->frozen, frozen_own_bytes(filter->frozen->n_layers));
    }
    heap_free(filter, sizeof *filter);
}
