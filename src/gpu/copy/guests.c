/* guests.c: an event follows each guest down its stream, and is polled by whoever needs to know. */
#include "gpu/copy/guests.h"

#include <sched.h>
#include <stdlib.h>
#include <utlist.h>

enum { RUN_KEYS = 1 << 30 };

struct guest {
    cudaEvent_t ended;
    _Atomic bool is_enqueued; /* before that, the event says that nothing is pending */
    struct guest *prev, *next;
};

/* With the mutex. Any error but "not ready" means a dead context, in which nothing runs.
 * One that is left goes to the back, or the guests of other streams would pile up behind it. */
static bool any_is_left(struct guests *guests, bool is_hung)
{
    for (struct guest *guest; (guest = guests->list);) {
        DL_DELETE(guests->list, guest);
        if (!is_hung &&
            (!guest->is_enqueued || cudaEventQuery(guest->ended) == cudaErrorNotReady)) {
            DL_APPEND(guests->list, guest);
            return true;
        }
        (void)cudaEventDestroy(guest->ended);
        free(guest);
    }
    return false;
}

static bool poll_guests(struct guests *guests, bool is_hung)
{
    pthread_mutex_lock(&guests->mutex);
    bool are_there = any_is_left(guests, is_hung);
    pthread_mutex_unlock(&guests->mutex);
    return are_there;
}

bool guests_are_there(struct guests *guests)
{
    return poll_guests(guests, false);
}

/* The memory of a hung card is never freed, so its guests may stay. */
void guests_await(struct guests *guests, const struct card *card)
{
    while (poll_guests(guests, card->hung))
        card_nap();
}

bool guests_begin_patch(struct guests *guests)
{
    pthread_mutex_lock(&guests->mutex);
    bool may_patch = !any_is_left(guests, false);
    guests->n_patches += may_patch;
    pthread_mutex_unlock(&guests->mutex);
    return may_patch;
}

void guests_end_patch(struct guests *guests)
{
    guests->n_patches--;
}

static cudaError_t enqueue(struct lookup_run run, uint64_t n_keys, cudaStream_t stream)
{
    cudaError_t error = cudaSuccess;
    for (; n_keys > 0 && error == cudaSuccess; n_keys -= run.n_keys) {
        run.n_keys = (uint32_t)min_u64(n_keys, RUN_KEYS);
        error = kernel_lookup(&run, 1, stream);
        run.words += run.n_keys;
        run.bytes += run.n_keys;
    }
    return error;
}

enum status guests_launch(struct guests *guests, const struct card *card, struct lookup_run run,
                          uint64_t n_keys, cudaStream_t stream)
{
    struct guest *guest = calloc(1, sizeof *guest);
    if (!guest)
        return fail_no_memory();
    cudaError_t error = cudaEventCreateWithFlags(&guest->ended, cudaEventDisableTiming);
    if (error != cudaSuccess) {
        free(guest);
        return card_status(error, "create an event");
    }
    pthread_mutex_lock(&guests->mutex);
    (void)any_is_left(guests, false);
    DL_APPEND(guests->list, guest);
    pthread_mutex_unlock(&guests->mutex);
    while (guests->n_patches > 0)
        sched_yield();

    /* A patch that failed has ended too. No lock is held here: a full stream makes a launch wait.
     */
    bool is_sound = !card->failing;
    error = is_sound ? enqueue(run, n_keys, stream) : cudaSuccess;
    if (cudaEventRecord(guest->ended, stream) != cudaSuccess)
        (void)cudaStreamSynchronize(stream);
    guest->is_enqueued = true;
    return is_sound ? card_status(error, "launch a lookup") : STATUS_BUSY;
}
