/* growth.c: planning a layer, finding its memory, and putting it in the list. */
#include "filter/growth.h"

#include "filter/plan.h"
#include "filter/window.h"

static enum status make_spare(struct recorder *recorder, struct layer_state *const *siblings,
                              size_t n_siblings, struct layer_state **out)
{
    struct layer planned;
    enum status status = plan_next_layer(&recorder->filter->spec, siblings, n_siblings, &planned);
    if (status == STATUS_OK)
        status = window_new_layer(recorder, &planned, out);
    recorder->n_spares += status == STATUS_OK;
    return status;
}

enum status growth_add_layer(struct recorder *recorder, size_t n_siblings)
{
    struct filter *filter = recorder->filter;
    enum status status = STATUS_OK;
    if (!recorder->spares)
        status = make_spare(recorder, filter->layers + filter->n_layers - n_siblings, n_siblings,
                            &recorder->spares);
    if (status != STATUS_OK)
        return status;
    struct layer_state *state = recorder->spares;
    recorder->spares = state->next;
    recorder->n_spares--;
    state->layer.serial = state_newest(filter)->layer.serial + 1;
    state->age = state_newest(filter)->age;
    filter->layers[filter->n_layers++] = state;
    record_newest_layer(recorder, EFFECT_NEW_LAYER);
    if (filter->frees_at_once)
        filter_free_retired(filter);
    return STATUS_OK;
}

enum status growth_reserve(struct recorder *recorder, uint64_t n_keys)
{
    const struct filter *filter = recorder->filter;
    struct layer_state *siblings[FILTER_MAX_LAYERS], **end = &recorder->spares;
    size_t n_siblings = window_generation_layers(filter);
    memcpy(siblings, filter->layers + filter->n_layers - n_siblings, n_siblings * sizeof *siblings);
    for (uint64_t room = growth_room(filter); room < n_keys; end = &(*end)->next) {
        enum status status = make_spare(recorder, siblings, n_siblings, end);
        if (status != STATUS_OK)
            return status;
        siblings[n_siblings++] = *end;
        room += (*end)->layer.capacity;
    }
    return STATUS_OK;
}
