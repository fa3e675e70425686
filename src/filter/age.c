/* age.c: the two clocks of a window, and the sums on them. */
#include "filter/age.h"

#include <pthread.h>

#include "base/clock.h"
#include "filter/plan.h"

static int64_t boot_unix_ms;

static void find_boot_time(void)
{
    boot_unix_ms = clock_unix_ms() - clock_read_ms(CLOCK_BOOTTIME);
}

/* Unlike the monotonic clock, the boot clock runs while the machine is suspended. */
int64_t filter_clock_ms(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_boot_time);
    return boot_unix_ms + clock_read_ms(CLOCK_BOOTTIME);
}

/* A little more than the window, since an add ends after the time that it read. */
static int64_t keep_ms(const struct filter_spec *spec)
{
    return (int64_t)(spec->window_ms + spec->window_ms / 64);
}

int64_t age_span_ms(const struct filter_spec *spec)
{
    return (int64_t)divide_up((uint64_t)keep_ms(spec), WINDOW_SPANS);
}

int64_t age_max_left_ms(const struct filter_spec *spec)
{
    return age_span_ms(spec) + keep_ms(spec);
}

struct age age_begin(const struct filter_spec *spec, struct filter_time now)
{
    struct age age = {.closes_ms = now.wall_ms + age_span_ms(spec),
                      .left_ms = age_max_left_ms(spec)};
    age_resume(spec, &age, now);
    return age;
}

void age_resume(const struct filter_spec *spec, struct age *age, struct filter_time now)
{
    age->dies_ms = now.steady_ms + age->left_ms;
    age->held_ms =
        now.steady_ms + min_i64(age->left_ms, age->closes_ms + keep_ms(spec) - now.wall_ms);
}

static void count_time_passed(struct age *age, struct filter_time now)
{
    age->left_ms = max_i64(min_i64(age->left_ms, age->dies_ms - now.steady_ms), 0);
}

bool age_update(const struct filter_spec *spec, struct age *age, struct filter_time now)
{
    if (age->left_ms == 0)
        return false;
    /* If the wall clock has stepped forward, it may be right only now. The slack, half of what
     * keep_ms() adds, spares the log the jitter between the two clocks. */
    int64_t closes_ms = now.wall_ms + age_open_until_ms(spec, age) - now.steady_ms;
    bool stepped = now.steady_ms < age->held_ms &&
                   closes_ms - age->closes_ms > (int64_t)(spec->window_ms / 128);
    if (stepped)
        age->closes_ms = closes_ms;
    int64_t passed_ms = age->left_ms - (age->dies_ms - now.steady_ms);
    if (!stepped && passed_ms <= age_span_ms(spec) / 8 && !age_is_dead(age, now))
        return false;
    count_time_passed(age, now);
    return true;
}

void age_close(const struct filter_spec *spec, struct age *age, struct filter_time now)
{
    age->dies_ms = min_i64(age->dies_ms, now.steady_ms + keep_ms(spec));
    age->held_ms = min_i64(age->held_ms, age->dies_ms);
    count_time_passed(age, now);
}

int64_t age_next_update_ms(const struct filter_spec *spec, const struct age *age)
{
    return age->dies_ms - max_i64(age->left_ms - age_span_ms(spec), 0);
}

int64_t age_open_until_ms(const struct filter_spec *spec, const struct age *age)
{
    return age->held_ms - keep_ms(spec);
}

bool age_is_shown(const struct filter_spec *spec, const struct age *age, struct filter_time now)
{
    return !age_is_dead(age, now) &&
           (now.steady_ms < age->held_ms || now.wall_ms < age->closes_ms + keep_ms(spec));
}
