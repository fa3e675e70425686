/* turn.c: starting a window's generations, and ending them as time passes. */
#include "filter/growth.h"
#include "filter/plan.h"
#include "filter/window.h"

/* Enough to keep all that one wrong start hides. */
enum { MAX_GENERATIONS = 2 * WINDOW_GENERATIONS };

/* A generation's second layer is made only once its first is full. */
static bool newest_generation_is_empty(const struct filter *filter)
{
    return window_generation_layers(filter) == 1 && state_newest(filter)->layer.n_keys == 0;
}

static enum status replace_newest(struct change *change)
{
    struct filter *filter = change->filter;
    const struct layer_state old = *state_newest(filter);
    struct layer planned;
    enum status status = plan_next_layer(filter, NULL, 0, &planned);
    if (status == STATUS_OK)
        status = state_replace_newest(filter, &planned);
    if (status != STATUS_OK)
        return status;
    window_keep_age(change, &old);
    change_append_layer(change, EFFECT_REPLACE_LAYER);
    return STATUS_OK;
}

static enum status add_generation(struct change *change)
{
    struct filter *filter = change->filter;
    if (age_is_dead(&state_newest(filter)->age, change->now))
        return replace_newest(change);
    enum status status = growth_add_layer(change, 0);
    return status == STATUS_OK ||
                   age_is_shown(filter->spec, &state_newest(filter)->age, change->now)
               ? status
               : replace_newest(change);
}

static enum status rotate(struct change *change)
{
    struct filter *filter = change->filter;
    enum status status = newest_generation_is_empty(filter) ? STATUS_OK : add_generation(change);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < filter->n_layers; i++) {
        age_close(filter->spec, &filter->layers[i]->age, change->now);
        filter->layers[i]->counts_changed = true;
    }
    state_newest(filter)->age = age_begin(filter->spec, change->now);
    while (window_n_generations(filter) > MAX_GENERATIONS && window_shed_oldest(change))
        ;
    return STATUS_OK;
}

static enum status update_ages(struct change *change)
{
    struct filter *filter = change->filter;
    enum status status = change_reserve(change, 0);
    if (status != STATUS_OK)
        return status;
    change->now = filter_now(filter);
    change->shed_changed |= age_update(filter->spec, &filter->more->shed, change->now);
    for (size_t i = filter->n_layers; i-- > 0;) {
        struct layer_state *state = filter->layers[i];
        state->counts_changed |= age_update(filter->spec, &state->age, change->now);
        if (i + 1 < filter->n_layers && age_is_dead(&state->age, change->now))
            window_retire(change, i);
    }
    return STATUS_OK;
}

/* If the clock is earlier than in the last run, keys that join that run's generation would take
 * its date, and outlast any downtime until then. That is only a fallback. */
static bool clock_went_back(const struct filter *filter, struct filter_time now)
{
    return !filter->more->has_opened &&
           state_newest(filter)->age.closes_ms - now.wall_ms > 2 * age_span_ms(filter->spec) &&
           window_n_generations(filter) < MAX_GENERATIONS;
}

enum status window_open(struct change *change)
{
    struct filter *filter = change->filter;
    enum status status = update_ages(change);
    if (status != STATUS_OK)
        return status;
    if (change->now.steady_ms >= filter_next_generation_ms(filter))
        status = rotate(change);
    else if (clock_went_back(filter, change->now))
        (void)rotate(change);
    filter->more->has_opened = true;
    if (filter->more->frees_at_once)
        filter_free_retired(filter);
    return status;
}

enum status filter_turn(struct filter *filter, bool sheds_hidden, struct buffer *effects)
{
    if (filter->spec->window_ms == 0)
        return STATUS_OK;
    struct change change = {.filter = filter, .effects = effects};
    enum status status = update_ages(&change);
    if (status != STATUS_OK)
        return status;
    while (sheds_hidden && window_shed_oldest(&change))
        ;
    if (age_is_dead(&state_newest(filter)->age, change.now) && !newest_generation_is_empty(filter))
        status = replace_newest(&change);
    change_finish(&change);
    if (sheds_hidden && filter->more->frees_at_once)
        filter_free_retired(filter);
    return status;
}

int64_t filter_next_turn_ms(const struct filter *filter)
{
    if (filter->spec->window_ms == 0)
        return INT64_MAX;
    int64_t next_ms = filter->more->shed.left_ms > 0
                          ? age_next_update_ms(filter->spec, &filter->more->shed)
                          : INT64_MAX;
    for (size_t i = 0; i < filter->n_layers - newest_generation_is_empty(filter); i++)
        next_ms = min_i64(next_ms, age_next_update_ms(filter->spec, &filter->layers[i]->age));
    return next_ms;
}

int64_t filter_next_generation_ms(const struct filter *filter)
{
    if (filter->spec->window_ms == 0)
        return INT64_MAX;
    const struct age *age = &state_newest(filter)->age;
    return age->left_ms == 0 ? -MAX_TIME_MS : age_open_until_ms(filter->spec, age);
}
