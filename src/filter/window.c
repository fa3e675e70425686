/* window.c: forgetting keys by age.
 *
 * A generation is a run of layers with one age (age.h). It takes keys for one span, and is hidden a
 * whole window after that. Spans do not overlap, so a clock that was always right shows at most
 * WINDOW_GENERATIONS. After downtime, hidden ones wait until their age is proven. One whose room is
 * needed before then is *shed*: only its age is kept, and while that is shown, so is every key. */
#include "filter/window.h"

#include "base/clock.h"

/* ---- The time ---- */

struct filter_time filter_now(const struct filter *filter)
{
    if (filter->more->is_simulated || filter->spec->window_ms == 0)
        return filter->more->simulated;
    int64_t wall_ms = clock_unix_ms(); /* first, so that a delay cannot look like a step forward */
    return (struct filter_time){wall_ms, filter_clock_ms()};
}

void window_resume(struct filter *filter)
{
    if (filter->spec->window_ms == 0)
        return;
    struct filter_time now = filter_now(filter);
    for (size_t i = 0; i < filter->n_layers; i++)
        age_resume(filter->spec, &filter->layers[i]->age, now);
    age_resume(filter->spec, &filter->more->shed, now);
    filter->more->shed.held_ms = -MAX_TIME_MS;
    filter->more->has_opened = false;
}

void filter_follow_ages(struct filter *filter)
{
    for (size_t i = 0; filter->spec->window_ms != 0 && i < filter->n_layers; i++)
        filter->layers[i]->age.held_ms = filter->layers[i]->age.dies_ms;
}

static int64_t clamp_time(int64_t time_ms)
{
    return max_i64(min_i64(time_ms, MAX_TIME_MS / 2), -MAX_TIME_MS / 2);
}

void filter_simulate_time(struct filter *filter, struct filter_time now)
{
    if (filter->spec->window_ms == 0)
        return;
    bool is_start = !filter->more->is_simulated;
    filter->more->is_simulated = true;
    filter->more->simulated =
        (struct filter_time){clamp_time(now.wall_ms), clamp_time(now.steady_ms)};
    if (is_start)
        window_resume(filter);
}

/* ---- What lookups see ---- */

static bool is_shown(const struct filter *filter, size_t index, struct filter_time now)
{
    return filter->spec->window_ms == 0 ||
           age_is_shown(filter->spec, &filter->layers[index]->age, now);
}

void window_show(const struct filter *filter, struct filter_time now, struct shown *out)
{
    out->everything = age_is_shown(filter->spec, &filter->more->shed, now);
    out->n_layers = 0;
    for (size_t i = 0; i < filter->n_layers; i++)
        if (is_shown(filter, i, now))
            out->layers[out->n_layers++] = filter->layers[i];
}

enum filter_view filter_view(const struct filter *filter)
{
    struct filter_time now = filter_now(filter);
    if (age_is_shown(filter->spec, &filter->more->shed, now))
        return VIEW_EVERY_KEY;
    for (size_t i = 0; i < filter->n_layers; i++)
        if (filter->layers[i]->layer.n_keys > 0 && !is_shown(filter, i, now))
            return VIEW_FEWER_LAYERS;
    return VIEW_ALL_LAYERS;
}

/* ---- Generations ---- */

static bool starts_generation(const struct filter *filter, size_t index)
{
    if (index == 0)
        return true;
    const struct age *a = &filter->layers[index - 1]->age, *b = &filter->layers[index]->age;
    return a->closes_ms != b->closes_ms || a->left_ms != b->left_ms;
}

size_t window_n_generations(const struct filter *filter)
{
    size_t n_generations = 0;
    for (size_t i = 0; i < filter->n_layers; i++)
        n_generations += starts_generation(filter, i);
    return n_generations;
}

size_t window_generation_layers(const struct filter *filter)
{
    if (filter->spec->window_ms == 0)
        return filter->n_layers;
    size_t first = filter->n_layers - 1;
    while (!starts_generation(filter, first))
        first--;
    return filter->n_layers - first;
}

/* ---- Giving up layers ---- */

void window_keep_age(struct change *change, const struct layer_state *state)
{
    const struct age *age = &state->age;
    struct age *shed = &change->filter->more->shed;
    if (age_is_dead(age, change->now) || state->layer.n_keys == 0)
        return;
    if (age_is_dead(shed, change->now))
        *shed = *age;
    int64_t dies_ms = max_i64(shed->dies_ms, age->dies_ms);
    *shed = (struct age){
        .closes_ms = max_i64(shed->closes_ms, age->closes_ms),
        .left_ms = min_i64(dies_ms - change->now.steady_ms, age_max_left_ms(change->filter->spec)),
        .dies_ms = dies_ms,
        .held_ms = -MAX_TIME_MS};
    change->shed_changed = true;
}

void window_retire(struct change *change, size_t index)
{
    const struct layer_state *state = change->filter->layers[index];
    window_keep_age(change, state);
    change_append_one(change, EFFECT_RETIRE, state->layer.serial, 0);
    state_retire(change->filter, index);
}

bool window_shed_oldest(struct change *change)
{
    for (size_t i = 0; i + 1 < change->filter->n_layers; i++)
        if (!is_shown(change->filter, i, change->now)) {
            window_retire(change, i);
            return true;
        }
    return false;
}

static uint64_t hidden_bytes(const struct filter *filter, struct filter_time now)
{
    uint64_t size_bytes = 0;
    for (size_t i = 0; i + 1 < filter->n_layers; i++)
        size_bytes += is_shown(filter, i, now) ? 0 : state_charged_bytes(filter->layers[i]);
    return size_bytes;
}

bool filter_will_hide(const struct filter *filter)
{
    for (size_t i = 0; i + 1 < filter->n_layers; i++)
        if (filter->layers[i]->age.held_ms < filter->layers[i]->age.dies_ms)
            return true;
    return false;
}

uint64_t filter_hidden_bytes(const struct filter *filter)
{
    return hidden_bytes(filter, filter_now(filter));
}

/* Nothing is shed for a layer that would not fit anyway. */
static bool hidden_room_suffices(const struct change *change, const struct layer *planned)
{
    struct budget *budget = change->filter->budget;
    uint64_t size_bytes = state_charged_bytes(&(struct layer_state){.layer = *planned});
    uint64_t room_bytes = hidden_bytes(change->filter, change->now);
    uint64_t lacking_bytes = size_bytes - min_u64(size_bytes, room_bytes);
    if (room_bytes == 0 || budget_take(budget, lacking_bytes) != STATUS_OK)
        return false;
    budget_give(budget, lacking_bytes);
    return true;
}

enum status window_new_layer(struct change *change, const struct layer *planned,
                             struct layer_state **out)
{
    enum status status;
    do
        status = state_new_layer(change->filter, planned, change->n_spares, out);
    while (status != STATUS_OK && hidden_room_suffices(change, planned) &&
           window_shed_oldest(change));
    return status;
}
