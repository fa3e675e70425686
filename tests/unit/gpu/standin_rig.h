/* standin_rig.h: the rig, for tests that only the stand-in can run. */
#pragma once

#include <semaphore.h>

#include "rig.h"
#include "standin.h"

static inline int reset_card(void **state __attribute__((unused)))
{
    standin_reset();
    return 0;
}

static inline int check_nothing_held(void **state __attribute__((unused)))
{
    return standin_counts().n_held != 0;
}

#define CARD_TEST(name) cmocka_unit_test_setup_teardown(name, reset_card, check_nothing_held)

static inline void post_done(struct gpu_slab *slab)
{
    sem_post(slab->owner);
}

/* Stalls the card with `n_slabs` submitted, and with at least one of them launched. */
static inline void submit_stalled(struct subject *subject, struct gpu_slab **slabs, size_t n_slabs,
                                  sem_t *done)
{
    sem_init(done, 0, 0);
    standin_stall(true);
    for (size_t i = 0; i < n_slabs; i++) {
        slabs[i] = gpu_slab_take(subject->gpu);
        subject_fill(subject, slabs[i], 0, 2000, JOB_WORD_KEYS);
        slabs[i]->on_done = post_done;
        slabs[i]->owner = done;
        gpu_submit(subject->gpu, slabs[i]);
    }
    while (!standin_has_stalled_work())
        rig_nap();
}

/* Runs a stalled card's next piece of work, if one comes soon, after a call of `meanwhile`. */
static inline void step_card(void (*meanwhile)(void *context), void *context)
{
    if (standin_has_stalled_work()) {
        meanwhile(context);
        standin_step();
    } else {
        rig_nap();
    }
}
