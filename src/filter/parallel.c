/* parallel.c: taking the stripes' locks in whatever order they are free. */
#include "filter/parallel.h"

/* Some microseconds: as long as a stripe takes, and less than falling asleep and being woken. */
enum { SPIN_TRIES = 500 };

void stripes_init(struct stripe_lock *locks)
{
    for (size_t i = 0; i < N_STRIPES; i++)
        locks[i].mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void stripes_visit(struct stripe_lock *locks, uint64_t wanted, unsigned first,
                   void (*visit)(void *context, unsigned stripe), void *context)
{
    for (unsigned stripe = first, n_tries = 0; wanted; stripe++) {
        pthread_mutex_t *mutex = &locks[stripe %= N_STRIPES].mutex;
        if (!(wanted >> stripe & 1) ||
            (n_tries++ < SPIN_TRIES ? pthread_mutex_trylock : pthread_mutex_lock)(mutex) != 0)
            continue;
        visit(context, stripe);
        pthread_mutex_unlock(mutex);
        wanted ^= UINT64_C(1) << stripe;
        n_tries = 0;
    }
}
