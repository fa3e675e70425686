/* growth.c: planning a layer, finding its memory, and putting it in the list. */
#include "filter/growth.h"

#include "filter/plan.h"
#include "filter/window.h"

static enum status make_spare(struct change *change, struct layer_state *const *siblings,
                              size_t n_siblings, struct layer_state **out)
{
    struct layer planned;
    enum status status = plan_next_layer(change->filter, siblings, n_siblings, &planned);
    if (status == STATUS_OK)
        status = window_new_layer(change, &planned, out);
    change->n_spares += status == STATUS_OK;
    return status;
}

enum status growth_add_layer(struct change *change, size_t n_siblings)
{
    struct filter *filter = change->filter;
    enum status status = STATUS_OK;
    if (!change->spares)
        status = make_spare(change, filter->layers + filter->n_layers - n_siblings, n_siblings,
                            &change->spares);
    if (status != STATUS_OK)
        return status;
    struct layer_state *state = change->spares;
    change->spares = state->next;
    change->n_spares--;
    state->layer.serial = state_newest(filter)->layer.serial + 1;
    if (filter->spec->window_ms != 0)
        state->age = state_newest(filter)->age;
    filter->layers[filter->n_layers++] = state;
    change_append_layer(change, EFFECT_NEW_LAYER);
    if (filter->more->frees_at_once)
        filter_free_retired(filter);
    return STATUS_OK;
}

enum status growth_reserve(struct change *change, uint64_t n_keys)
{
    const struct filter *filter = change->filter;
    struct layer_state *siblings[FILTER_MAX_LAYERS], **end = &change->spares;
    size_t n_siblings = window_generation_layers(filter);
    memcpy(siblings, filter->layers + filter->n_layers - n_siblings, n_siblings * sizeof *siblings);
    for (uint64_t room = growth_room(filter); room < n_keys; end = &(*end)->next) {
        enum status status = make_spare(change, siblings, n_siblings, end);
        if (status != STATUS_OK)
            return status;
        siblings[n_siblings++] = *end;
        room += (*end)->layer.capacity;
    }
    return STATUS_OK;
}
