/* state.c: making and freeing filters and their layers. */
#include "filter/state.h"

#include <assert.h>
#include <stdlib.h>

#include "filter/loops.h"

enum status state_new(const struct filter_spec *spec, struct filter_memory memory,
                      struct filter **out)
{
    enum status status = budget_take(memory.budget, sizeof **out);
    if (status != STATUS_OK)
        return status;
    struct filter *filter = malloc(sizeof *filter);
    if (!filter) {
        budget_give(memory.budget, sizeof *filter);
        return fail_no_memory();
    }
    if (!memory.tables)
        memory.tables = &host_table_allocator;
    *filter = (struct filter){.spec = *spec, .memory = memory, .loops = loops_fastest()};
    *out = filter;
    return STATUS_OK;
}

enum status state_append_layer(struct filter *filter, const struct layer *planned)
{
    assert(filter->n_layers < FILTER_MAX_LAYERS);
    struct filter_memory memory = filter->memory;
    uint64_t charge_bytes = planned->size_bytes + sizeof(struct layer_state);
    enum status status = budget_take(memory.budget, charge_bytes);
    if (status != STATUS_OK)
        return status;

    struct layer_state *state = malloc(sizeof *state);
    if (!state) {
        status = fail_no_memory();
        goto fail;
    }
    *state = (struct layer_state){
        .layer = *planned,
        .copies = {.budget = memory.budget, .n_buckets = planned->shape.n_cells}};
    state->layer.allocator = memory.tables;
    status = memory.tables->alloc(memory.tables->context, planned->size_bytes, &state->layer.table);
    if (status != STATUS_OK)
        goto fail;
    filter->layers[filter->n_layers++] = state;
    return STATUS_OK;
fail:
    free(state);
    budget_give(memory.budget, charge_bytes);
    return status;
}

void state_retire_before(struct filter *filter, uint64_t serial)
{
    assert(serial <= state_newest(filter)->layer.serial);
    size_t n_retired = 0;
    for (; filter->layers[n_retired]->layer.serial < serial; n_retired++) {
        filter->layers[n_retired]->next_retired = filter->retired;
        filter->retired = filter->layers[n_retired];
    }
    filter->n_layers -= n_retired;
    memmove(filter->layers, filter->layers + n_retired, filter->n_layers * sizeof *filter->layers);
}

struct layer_state *state_find_layer(const struct filter *filter, uint64_t serial)
{
    uint64_t index = serial - filter->layers[0]->layer.serial;
    return index < filter->n_layers ? filter->layers[index] : NULL;
}

uint64_t filter_swap_budget(struct filter *filter, struct budget *budget)
{
    uint64_t charged_bytes = sizeof *filter;
    filter->memory.budget = budget;
    for (size_t i = 0; i < filter->n_layers; i++) {
        filter->layers[i]->copies.budget = budget;
        charged_bytes += state_charged_bytes(filter->layers[i]);
    }
    /* Only windowed layers retire, and they have no copy counts. */
    for (const struct layer_state *state = filter->retired; state; state = state->next_retired)
        charged_bytes += state_charged_bytes(state);
    return charged_bytes;
}

void filter_replace_table(struct filter *filter, size_t index, void *table,
                          const struct table_allocator *allocator)
{
    assert(index < filter->n_layers);
    filter->layers[index]->layer.table = table;
    filter->layers[index]->layer.allocator = allocator;
}

static void free_layer(struct filter_memory memory, struct layer_state *state)
{
    copies_free(&state->copies);
    const struct layer *layer = &state->layer;
    layer->allocator->free(layer->allocator->context, layer->table, layer->size_bytes);
    budget_give(memory.budget, state->layer.size_bytes + sizeof *state);
    free(state);
}

void filter_free_retired(struct filter *filter)
{
    while (filter->retired) {
        struct layer_state *state = filter->retired;
        filter->retired = state->next_retired;
        free_layer(filter->memory, state);
    }
}

void filter_free(struct filter *filter)
{
    if (!filter)
        return;
    filter_free_retired(filter);
    for (size_t i = 0; i < filter->n_layers; i++)
        free_layer(filter->memory, filter->layers[i]);
    budget_give(filter->memory.budget, sizeof *filter);
    free(filter);
}
