/* guests.h: kernels that read a card copy from a caller's stream, whenever that gets to them.
 *
 * Guests and patches exclude each other. A patch takes microseconds, so a guest waits for it. A
 * guest's stream may be stalled for any time, so a patch does not wait: the CPU answers meanwhile.
 * Any thread that has selected the card may call. */
#pragma once

#include <pthread.h>

#include "gpu/device/card.h"

struct guests {
    pthread_mutex_t mutex;
    struct guest *list;         /* some may have ended */
    _Atomic unsigned n_patches; /* in flight. Rises only under the mutex */
};

bool guests_are_there(struct guests *guests);

bool guests_begin_patch(struct guests *guests); /* false if any is there */
void guests_end_patch(struct guests *guests);

/* Enqueues a run of any length with a byte for each key, on a copy that the caller has entered.
 * STATUS_BUSY, with nothing enqueued, if the card has failed. */
enum status guests_launch(struct guests *guests, const struct card *card, struct lookup_run run,
                          uint64_t n_keys, cudaStream_t stream);

void guests_await(struct guests *guests, const struct card *card); /* once no more can come */
