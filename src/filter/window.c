/* window.c: forgetting keys by age.
 *
 * A generation is a run of layers with one age (age.h). It takes keys for one span, and is hidden a
 * whole window after that. Spans do not overlap, so a clock that was always right shows at most
 * WINDOW_GENERATIONS. After downtime, hidden ones wait until their age is proven. One whose room is
 * needed before then is *shed*: only its age is kept, and while that is shown, so is every key. */
#include "filter/window.h"

#include "base/clock.h"
#include "filter/growth.h"
#include "filter/plan.h"

/* Enough to keep all that one wrong start hides. */
enum { MAX_GENERATIONS = 2 * WINDOW_GENERATIONS };

/* ---- The time ---- */

struct filter_time filter_now(const struct filter *filter)
{
    if (filter->is_simulated || filter->spec.window_ms == 0)
        return filter->simulated;
    int64_t wall_ms = clock_unix_ms(); /* first, so that a delay cannot look like a step forward */
    return (struct filter_time){wall_ms, filter_clock_ms()};
}

void window_resume(struct filter *filter)
{
    if (filter->spec.window_ms == 0)
        return;
    struct filter_time now = filter_now(filter);
    for (size_t i = 0; i < filter->n_layers; i++)
        age_resume(&filter->spec, &filter->layers[i]->age, now);
    age_resume(&filter->spec, &filter->shed, now);
    filter->shed.held_ms = -MAX_TIME_MS;
    filter->has_opened = false;
}

static int64_t clamp_time(int64_t time_ms)
{
    return max_i64(min_i64(time_ms, MAX_TIME_MS / 2), -MAX_TIME_MS / 2);
}

void filter_simulate_time(struct filter *filter, struct filter_time now)
{
    bool is_start = !filter->is_simulated;
    filter->is_simulated = true;
    filter->simulated = (struct filter_time){clamp_time(now.wall_ms), clamp_time(now.steady_ms)};
    if (is_start)
        window_resume(filter);
}

/* ---- What lookups see ---- */

static bool is_shown(const struct filter *filter, size_t index, struct filter_time now)
{
    return filter->spec.window_ms == 0 ||
           age_is_shown(&filter->spec, &filter->layers[index]->age, now);
}

void window_show(const struct filter *filter, struct filter_time now, struct shown *out)
{
    out->everything = age_is_shown(&filter->spec, &filter->shed, now);
    out->n_layers = 0;
    for (size_t i = 0; i < filter->n_layers; i++)
        if (is_shown(filter, i, now))
            out->layers[out->n_layers++] = filter->layers[i];
}

enum filter_view filter_view(const struct filter *filter)
{
    struct filter_time now = filter_now(filter);
    if (age_is_shown(&filter->spec, &filter->shed, now))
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

static size_t count_generations(const struct filter *filter)
{
    size_t n_generations = 0;
    for (size_t i = 0; i < filter->n_layers; i++)
        n_generations += starts_generation(filter, i);
    return n_generations;
}

size_t window_generation_layers(const struct filter *filter)
{
    if (filter->spec.window_ms == 0)
        return filter->n_layers;
    size_t first = filter->n_layers - 1;
    while (!starts_generation(filter, first))
        first--;
    return filter->n_layers - first;
}

/* A generation's second layer is made only once its first is full. */
static bool newest_generation_is_empty(const struct filter *filter)
{
    return window_generation_layers(filter) == 1 && state_newest(filter)->layer.n_keys == 0;
}

/* ---- Giving up layers ---- */

/* For a layer that is about to go. */
static void keep_age(struct change *change, const struct layer_state *state)
{
    const struct age *age = &state->age;
    struct age *shed = &change->filter->shed;
    if (age_is_dead(age, change->now) || state->layer.n_keys == 0)
        return;
    if (age_is_dead(shed, change->now))
        *shed = *age;
    int64_t dies_ms = max_i64(shed->dies_ms, age->dies_ms);
    *shed = (struct age){
        .closes_ms = max_i64(shed->closes_ms, age->closes_ms),
        .left_ms = min_i64(dies_ms - change->now.steady_ms, age_max_left_ms(&change->filter->spec)),
        .dies_ms = dies_ms,
        .held_ms = -MAX_TIME_MS};
    change->shed_changed = true;
}

static void retire(struct change *change, size_t index)
{
    const struct layer_state *state = change->filter->layers[index];
    keep_age(change, state);
    change_append(change, EFFECT_RETIRE, state->layer.serial, 0);
    state_retire(change->filter, index);
}

/* Spares the newest layer, since a filter always has one. */
static bool shed_oldest_hidden(struct change *change)
{
    for (size_t i = 0; i + 1 < change->filter->n_layers; i++)
        if (!is_shown(change->filter, i, change->now)) {
            retire(change, i);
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
    struct budget *budget = change->filter->memory.budget;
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
           shed_oldest_hidden(change));
    return status;
}

/* ---- Turning ---- */

static enum status replace_newest(struct change *change)
{
    struct filter *filter = change->filter;
    const struct layer_state old = *state_newest(filter);
    struct layer planned;
    enum status status = plan_next_layer(&filter->spec, NULL, 0, &planned);
    if (status == STATUS_OK)
        status = state_replace_newest(filter, &planned);
    if (status != STATUS_OK)
        return status;
    keep_age(change, &old);
    change_append_layer(change, EFFECT_REPLACE_LAYER);
    return STATUS_OK;
}

static enum status add_generation(struct change *change)
{
    struct filter *filter = change->filter;
    if (age_is_dead(&state_newest(filter)->age, change->now))
        return replace_newest(change);
    enum status status = growth_add_layer(change, 0);
    return status == STATUS_OK || is_shown(filter, filter->n_layers - 1, change->now)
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
        age_close(&filter->spec, &filter->layers[i]->age, change->now);
        filter->layers[i]->counts_changed = true;
    }
    state_newest(filter)->age = age_begin(&filter->spec, change->now);
    while (count_generations(filter) > MAX_GENERATIONS && shed_oldest_hidden(change))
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
    change->shed_changed |= age_update(&filter->spec, &filter->shed, change->now);
    for (size_t i = filter->n_layers; i-- > 0;) {
        struct layer_state *state = filter->layers[i];
        state->counts_changed |= age_update(&filter->spec, &state->age, change->now);
        if (i + 1 < filter->n_layers && age_is_dead(&state->age, change->now))
            retire(change, i);
    }
    return STATUS_OK;
}

/* If the clock is earlier than in the last run, keys that join that run's generation would take
 * its date, and outlast any downtime until then. That is only a fallback. */
static bool clock_went_back(const struct filter *filter, struct filter_time now)
{
    return !filter->has_opened &&
           state_newest(filter)->age.closes_ms - now.wall_ms > 2 * age_span_ms(&filter->spec) &&
           count_generations(filter) < MAX_GENERATIONS;
}

enum status window_open(struct change *change)
{
    struct filter *filter = change->filter;
    if (filter->spec.window_ms == 0)
        return STATUS_OK;
    enum status status = update_ages(change);
    if (status != STATUS_OK)
        return status;
    if (change->now.steady_ms >= filter_next_generation_ms(filter))
        status = rotate(change);
    else if (clock_went_back(filter, change->now))
        (void)rotate(change);
    filter->has_opened = true;
    if (filter->frees_at_once)
        filter_free_retired(filter);
    return status;
}

enum status filter_turn(struct filter *filter, bool sheds_hidden, struct buffer *effects)
{
    if (filter->spec.window_ms == 0)
        return STATUS_OK;
    struct change change = {.filter = filter, .effects = effects};
    enum status status = update_ages(&change);
    if (status != STATUS_OK)
        return status;
    while (sheds_hidden && shed_oldest_hidden(&change))
        ;
    if (age_is_dead(&state_newest(filter)->age, change.now) && !newest_generation_is_empty(filter))
        status = replace_newest(&change);
    change_finish(&change);
    if (sheds_hidden && filter->frees_at_once)
        filter_free_retired(filter);
    return status;
}

int64_t filter_next_turn_ms(const struct filter *filter)
{
    if (filter->spec.window_ms == 0)
        return INT64_MAX;
    int64_t next_ms =
        filter->shed.left_ms > 0 ? age_next_update_ms(&filter->spec, &filter->shed) : INT64_MAX;
    for (size_t i = 0; i < filter->n_layers - newest_generation_is_empty(filter); i++)
        next_ms = min_i64(next_ms, age_next_update_ms(&filter->spec, &filter->layers[i]->age));
    return next_ms;
}

int64_t filter_next_generation_ms(const struct filter *filter)
{
    if (filter->spec.window_ms == 0)
        return INT64_MAX;
    const struct age *age = &state_newest(filter)->age;
    return age->left_ms == 0 ? -MAX_TIME_MS : age_open_until_ms(&filter->spec, age);
}
