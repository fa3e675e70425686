/* state.h: the inside of a filter, and its list of layers. For src/filter only. */
#pragma once

#include "filter/age.h"
#include "filter/copies.h"
#include "filter/layout.h"

struct layer_state {
    struct layer layer; /* a cuckoo layer's n_keys counts its tags */
    /* Cuckoo: the sum of `copies`. Windowed: how many of n_keys a newer generation has too. */
    uint64_t n_repeats : 62;
    bool counts_changed : 1; /* the write in progress changed n_keys, n_repeats or the age */
    bool ends_here : 1;      /* a first layer with no age or copies has no memory for the rest */

    struct age age; /* windowed */
    struct copies copies;
    struct layer_state *next; /* among retired or spare layers */
};

/* There may be millions of default filters. They share one of these, which nobody may write. */
struct filter_more {
    struct filter_spec spec;
    const struct layout *layout;
    const struct simd *simd;
    const struct table_allocator *tables;
    uint64_t n_deletes;
    struct age shed; /* of the keys whose layers went before their age was proven */
    struct filter_time simulated;
    bool is_simulated, frees_at_once;
    uint8_t n_threads;
    bool has_opened; /* this process has added to the window */
    struct layer_state *retired;
    struct frozen *frozen; /* NULL unless imported (foreign/frozen.h) */
    struct layer_state *short_list[8];
};

struct filter {
    union {
        struct filter_more *more;
        const struct filter_spec *spec; /* its first member */
    };
    struct budget *budget;
    uint32_t n_layers, n_places; /* at least 1; how many `layers` has room for */
    struct layer_state **layers; /* in most filters, the short list or `only` */
    struct layer_state *only;
};

/* Zeroed. Charges `budget` with `charge_bytes` for it. */
void *state_take_memory(struct budget *budget, uint64_t charge_bytes, size_t size_bytes);

/* With no layer yet. Pass `may_share` unless it will have frozen layers or a count of deletes. */
enum status state_new(const struct filter_spec *spec, struct filter_memory memory, bool may_share,
                      struct filter **out);
bool state_is_default(const struct filter_spec *spec);
uint64_t state_own_bytes(const struct filter *filter); /* all but the list's layers */

/* Makes a layer like `planned`, with a zeroed table, and room in the list for it and `n_ahead`
 * others. The caller lists or frees it. */
enum status state_new_layer(struct filter *filter, const struct layer *planned, size_t n_ahead,
                            struct layer_state **out);
enum status state_append_layer(struct filter *filter, const struct layer *planned);
void state_trim_list(struct filter *filter); /* gives back such room that was not used */
void state_free_layer(struct budget *budget, struct layer_state *state);
void state_free_layers(struct budget *budget, struct layer_state *list);

/* Retires the newest layer, whose share of the budget and whose next serial go to a new one. */
enum status state_replace_newest(struct filter *filter, const struct layer *planned);
void state_retire(struct filter *filter, size_t index); /* any but the newest */

size_t state_index_of(const struct filter *filter, uint64_t serial); /* or n_layers */

static inline struct layer_state *state_find_layer(const struct filter *filter, uint64_t serial)
{
    size_t index = state_index_of(filter, serial);
    return index < filter->n_layers ? filter->layers[index] : NULL;
}

static inline struct layer_state *state_newest(const struct filter *filter)
{
    return filter->layers[filter->n_layers - 1];
}

static inline size_t state_bytes(const struct layer_state *state)
{
    return state->ends_here ? offsetof(struct layer_state, age) : sizeof *state;
}

static inline uint64_t state_charged_bytes(const struct layer_state *state)
{
    return state_bytes(state) + state->layer.size_bytes +
           (state->ends_here ? 0 : state->copies.size_bytes);
}

static inline uint64_t layer_room(const struct layer *layer)
{
    return layer->capacity - min_u64(layer->n_keys, layer->capacity);
}

static inline char *layer_stage(const struct layer *layer, unsigned stage)
{
    return (char *)layer->table + stage * layer->shape.n_cells * LINE_BYTES;
}
