/* state.c: making and freeing filters and their layers. */
#include "filter/state.h"

#include <assert.h>
#include <pthread.h>

#include "base/heap.h"
#include "filter/foreign/frozen.h"
#include "filter/simd/simd.h"

const struct filter_spec filter_default_spec = {.kind = FILTER_BLOOM,
                                                .capacity = 100,
                                                .error_rate = 0.01,
                                                .expansion = FILTER_DEFAULT_EXPANSION,
                                                .default_sized = true};

static struct filter_more shared;

struct whole_filter {
    struct filter filter;
    struct filter_more more; /* not there if it is shared */
};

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

bool state_is_default(const struct filter_spec *spec)
{
    const struct filter_spec *usual = &filter_default_spec;
    return spec->default_sized && spec->kind == usual->kind && spec->capacity == usual->capacity &&
           spec->error_rate == usual->error_rate && spec->expansion == usual->expansion &&
           spec->key_format.type == KEY_TEXT && spec->window_ms == 0 && !spec->unsalted &&
           spec->reported_bucket_size == 0 && spec->reported_max_iterations == 0;
}

static struct filter_more more_for(const struct filter_spec *spec,
                                   const struct table_allocator *tables)
{
    return (struct filter_more){*spec, layout_of(spec->kind), simd_fastest(),
                                .tables = tables ? tables : &host_table_allocator};
}

static void make_shared(void)
{
    shared = more_for(&filter_default_spec, NULL);
}

static size_t filter_bytes(bool shares)
{
    return shares ? sizeof(struct filter) : sizeof(struct whole_filter);
}

static uint64_t list_bytes(const struct filter *filter)
{
    bool is_inside = filter->layers == &filter->only || filter->layers == filter->more->short_list;
    return is_inside ? 0 : filter->n_places * sizeof *filter->layers;
}

/* To `list`, or with NULL to the room inside the filter, if its layers fit there. */
static void move_list(struct filter *filter, struct layer_state **list, uint32_t n_places)
{
    if (!list) {
        list = filter->more == &shared ? &filter->only : filter->more->short_list;
        n_places = filter->more == &shared ? 1 : COUNT_OF(filter->more->short_list);
    }
    if (list == filter->layers || filter->n_layers > n_places)
        return;
    memcpy(list, filter->layers, filter->n_layers * sizeof *list);
    heap_free(list_bytes(filter) ? filter->layers : NULL, list_bytes(filter));
    budget_give(filter->budget, list_bytes(filter));
    filter->layers = list;
    filter->n_places = n_places;
}

void state_trim_list(struct filter *filter)
{
    move_list(filter, NULL, 0);
}

enum status state_new(const struct filter_spec *spec, struct filter_memory memory, bool may_share,
                      struct filter **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_shared);
    bool shares = may_share && !memory.tables && state_is_default(spec);
    struct filter *filter =
        state_take_memory(memory.budget, filter_bytes(shares), filter_bytes(shares));
    if (!filter)
        return STATUS_NO_MEMORY;
    *filter = (struct filter){.more = shares ? &shared : &((struct whole_filter *)filter)->more,
                              .budget = memory.budget,
                              .n_places = 1,
                              .layers = &filter->only};
    if (!shares)
        *filter->more = more_for(spec, memory.tables);
    state_trim_list(filter);
    *out = filter;
    return STATUS_OK;
}

uint64_t state_own_bytes(const struct filter *filter)
{
    const struct frozen *frozen = filter->more->frozen;
    return filter_bytes(filter->more == &shared) + list_bytes(filter) +
           (frozen ? frozen_own_bytes(frozen->n_layers) + frozen->whole.size_bytes : 0);
}

static enum status reserve_list(struct filter *filter, size_t n_layers)
{
    if (n_layers + (filter->more->frozen != NULL) > FILTER_MAX_LAYERS) /* an image lists that too */
        return fail_with(STATUS_FULL, "the filter is full: it has no room for a generation");
    if (n_layers <= filter->n_places)
        return STATUS_OK;
    uint32_t n_places = n_layers <= 8 ? 8 : FILTER_MAX_LAYERS;
    size_t size_bytes = n_places * sizeof *filter->layers;
    struct layer_state **list = state_take_memory(filter->budget, size_bytes, size_bytes);
    if (list)
        move_list(filter, list, n_places);
    return list ? STATUS_OK : STATUS_NO_MEMORY;
}

/* The caller has paid for `paid_bytes` of it. */
static enum status make_layer(const struct filter *filter, const struct layer *planned,
                              uint64_t paid_bytes, struct layer_state **out)
{
    const struct filter_more *more = filter->more;
    struct layer_state made = {
        .layer = *planned,
        .ends_here = filter->n_layers == 0 && !more->spec.window_ms && !more->layout->counts_copies,
        .copies = {.budget = filter->budget, .n_buckets = planned->shape.n_cells}};
    made.layer.allocator = more->tables;
    uint64_t charge_bytes = state_charged_bytes(&made) - paid_bytes;
    void *state = state_take_memory(filter->budget, charge_bytes, state_bytes(&made));
    if (!state)
        return STATUS_NO_MEMORY;
    enum status status =
        more->tables->alloc(more->tables->context, planned->size_bytes, &made.layer.table);
    if (status != STATUS_OK) {
        heap_free(state, state_bytes(&made));
        budget_give(filter->budget, charge_bytes);
        return status;
    }
    *out = memcpy(state, &made, state_bytes(&made));
    return STATUS_OK;
}

enum status state_new_layer(struct filter *filter, const struct layer *planned, size_t n_ahead,
                            struct layer_state **out)
{
    enum status status = reserve_list(filter, filter->n_layers + n_ahead + 1);
    return status == STATUS_OK ? make_layer(filter, planned, 0, out) : status;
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
    budget_give(filter->budget, state_charged_bytes(state) - kept_bytes);
    state->next = filter->more->retired;
    filter->more->retired = state;
}

enum status state_replace_newest(struct filter *filter, const struct layer *planned)
{
    struct layer_state *old = state_newest(filter), **place = &filter->layers[filter->n_layers - 1];
    uint64_t kept_bytes = min_u64(state_charged_bytes(old),
                                  state_charged_bytes(&(struct layer_state){.layer = *planned}));
    enum status status = make_layer(filter, planned, kept_bytes, place);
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
    filter->budget = budget;
    for (size_t i = 0; i < filter->n_layers; i++) {
        if (!filter->layers[i]->ends_here)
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
    if (!state->ends_here)
        copies_free(&state->copies);
    layer->allocator->free(layer->allocator->context, layer->table, layer->size_bytes);
    budget_give(budget, state_charged_bytes(state));
    heap_free(state, state_bytes(state));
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
    if (filter->spec->window_ms != 0)
        filter->more->frees_at_once = true;
}

void filter_use_threads(struct filter *filter, unsigned n_threads)
{
    if (!state_is_default(filter->spec))
        filter->more->n_threads = (uint8_t)min_u64(n_threads, UINT8_MAX);
}

bool filter_has_retired(const struct filter *filter)
{
    return filter->more->retired != NULL;
}

struct layer_state *filter_take_retired(struct filter *filter)
{
    struct layer_state *retired = filter->more->retired;
    if (retired)
        filter->more->retired = NULL;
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
        state_free_layer(filter->budget, filter->layers[--filter->n_layers]);
    state_trim_list(filter);
    budget_give(filter->budget, state_own_bytes(filter));
    if (filter->more->frozen) {
        const struct layer *whole = &filter->more->frozen->whole;
        if (whole->table)
            whole->allocator->free(whole->allocator->context, whole->table, whole->size_bytes);
        heap_free(filter->more->frozen, frozen_own_bytes(filter->more->frozen->n_layers));
    }
    heap_free(filter, filter_bytes(filter->more == &shared));
}
