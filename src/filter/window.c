/* window.c: forgetting keys by age.
 *
 * A generation is a run of layers with one closing time. It takes keys for one span, and is retired
 * a whole window after that. Spans do not overlap, so at most WINDOW_GENERATIONS are alive. */
#include "filter/window.h"

#include <pthread.h>

#include "base/clock.h"
#include "filter/plan.h"
#include "filter/record.h"

/* A caller may read the clock and then wait for a lock, so a time this much too early is no step.
 */
enum { MAX_LOCK_WAIT_MS = 60000 };

static int64_t boot_unix_ms;

/* Unlike the monotonic clock, this one runs while the machine is suspended. */
static int64_t since_boot_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void find_boot_time(void)
{
    boot_unix_ms = clock_unix_ms() - since_boot_ms();
}

int64_t filter_clock_ms(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_boot_time);
    return boot_unix_ms + since_boot_ms();
}

/* A little more than the window, since an add ends after the time that it was given. */
static int64_t keep_ms(const struct filter *filter)
{
    return (int64_t)(filter->spec.window_ms + filter->spec.window_ms / 64);
}

static int64_t span_ms(const struct filter *filter)
{
    return (int64_t)divide_up((uint64_t)keep_ms(filter), WINDOW_SPANS);
}

static int64_t clamp_time(int64_t time_ms, int64_t limit_ms)
{
    return time_ms > limit_ms ? limit_ms : time_ms < -limit_ms ? -limit_ms : time_ms;
}

size_t window_generation_layers(const struct filter *filter)
{
    if (filter->spec.window_ms == 0)
        return filter->n_layers;
    size_t first = filter->n_layers - 1;
    while (first > 0 && filter->layers[first - 1]->closes_ms == state_newest(filter)->closes_ms)
        first--;
    return filter->n_layers - first;
}

/* A generation's second layer is made only once its first is full. */
static bool newest_generation_is_empty(const struct filter *filter)
{
    return window_generation_layers(filter) == 1 && state_newest(filter)->layer.n_keys == 0;
}

static void set_closing(struct layer_state *state, int64_t closes_ms)
{
    state->closes_ms = clamp_time(closes_ms, MAX_TIME_MS);
    state->unrecorded = true;
}

/* The clock was set back, so no generation would close until it caught up. Dating the newest from
 * now, and the others by as much, only makes their keys last longer. */
static void follow_clock_back(struct filter *filter, int64_t now_ms)
{
    int64_t step_ms = state_newest(filter)->closes_ms - span_ms(filter) - now_ms;
    for (size_t i = 0; i < filter->n_layers; i++)
        set_closing(filter->layers[i], filter->layers[i]->closes_ms - step_ms);
}

/* Spares the newest layer, since a filter always has one. */
static void retire_expired(struct recorder *recorder, int64_t now_ms)
{
    struct filter *filter = recorder->filter;
    size_t n_expired = 0;
    while (n_expired + 1 < filter->n_layers &&
           filter->layers[n_expired]->closes_ms + keep_ms(filter) <= now_ms)
        n_expired++;
    if (n_expired == 0)
        return;
    uint64_t serial = filter->layers[n_expired]->layer.serial;
    state_retire_before(filter, serial);
    record_append(recorder, EFFECT_RETIRE_BEFORE, serial, 0);
}

static enum status rotate(struct recorder *recorder, int64_t now_ms)
{
    struct filter *filter = recorder->filter;
    enum status status = newest_generation_is_empty(filter) ? STATUS_OK : record_grow(recorder, 0);
    if (status != STATUS_OK)
        return status;
    set_closing(state_newest(filter), now_ms + span_ms(filter));
    retire_expired(recorder, now_ms);
    return STATUS_OK;
}

enum status filter_advance(struct filter *filter, int64_t now_ms, struct buffer *effects)
{
    if (filter->spec.window_ms == 0)
        return STATUS_OK;
    now_ms = clamp_time(now_ms, MAX_TIME_MS / 2);
    struct recorder recorder = {.filter = filter, .effects = effects};
    int64_t open_ms = state_newest(filter)->closes_ms - now_ms;
    enum status status = record_reserve(&recorder, 0);
    if (status == STATUS_OK) {
        if (open_ms > span_ms(filter) + MAX_LOCK_WAIT_MS)
            follow_clock_back(filter, now_ms);
        retire_expired(&recorder, now_ms);
        if (open_ms <= 0)
            status = rotate(&recorder, now_ms);
        record_finish(&recorder);
    }
    filter->generation_overdue = open_ms <= 0 && status != STATUS_OK;
    return status;
}

int64_t filter_next_advance_ms(const struct filter *filter)
{
    if (filter->spec.window_ms == 0 ||
        (filter->n_layers == 1 && newest_generation_is_empty(filter)))
        return INT64_MAX;
    return filter->layers[0]->closes_ms + keep_ms(filter);
}

int64_t filter_next_generation_ms(const struct filter *filter)
{
    return filter->spec.window_ms == 0 ? INT64_MAX : state_newest(filter)->closes_ms;
}
