/* age.h: when a window's keys are hidden, and when they may be destroyed. For src/filter only.
 *
 * The wall clock may be wrong, so it only hides keys, and they are back as soon as it says so. Only
 * time that a process saw pass, on its steady clock, destroys them. */
#pragma once

#include "filter/filter.h"

#define MAX_TIME_MS (INT64_C(1) << 60) /* either way, so that no sum of times wraps */

/* Of one generation's keys. The first two are stored; the others are on the steady clock. */
struct age {
    int64_t closes_ms; /* by the wall clock, no key came later. It never falls */
    int64_t left_ms;   /* at most this much time must pass before every key is past the window */
    int64_t dies_ms;   /* when that will be */
    int64_t held_ms;   /* until then the keys are shown, however the wall clock steps */
};

static inline int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

int64_t age_span_ms(const struct filter_spec *spec); /* for which a generation takes keys */
int64_t age_max_left_ms(const struct filter_spec *spec);

struct age age_begin(const struct filter_spec *spec, struct filter_time now);

/* Sets the steady times from the stored ones. Only here does the wall clock measure downtime. */
void age_resume(const struct filter_spec *spec, struct age *age, struct filter_time now);

/* Brings the stored times up to date if they have fallen well behind, and says whether it did. */
bool age_update(const struct filter_spec *spec, struct age *age, struct filter_time now);
void age_close(const struct filter_spec *spec, struct age *age, struct filter_time now);

/* When an idle filter should next call age_update(). */
int64_t age_next_update_ms(const struct filter_spec *spec, const struct age *age);

int64_t age_open_until_ms(const struct filter_spec *spec, const struct age *age);
bool age_is_shown(const struct filter_spec *spec, const struct age *age, struct filter_time now);

static inline bool age_is_dead(const struct age *age, struct filter_time now)
{
    return age->left_ms == 0 || now.steady_ms >= age->dies_ms;
}
