/* rwlock.h: a read-write lock that starves neither side. Not recursive, even for readers.
 *
 * Readers wait behind a waiting writer. Writers queue at a turnstile, so the lock itself sees one
 * at a time and lets the waiting readers in between two of them. Every filter has one, so it is two
 * futexes: the same from pthreads takes 96 bytes. It holds no resource, and leaves errno alone. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct rwlock {
    _Atomic uint32_t state, turnstile;
};

static inline void rwlock_init(struct rwlock *lock)
{
    *lock = (struct rwlock){0};
}

void rwlock_read(struct rwlock *lock);
bool rwlock_try_read(struct rwlock *lock);
void rwlock_end_read(struct rwlock *lock);

void rwlock_write(struct rwlock *lock);
bool rwlock_try_write(struct rwlock *lock);
void rwlock_end_write(struct rwlock *lock);

bool rwlock_is_wanted(const struct rwlock *lock); /* by others, for its writer to ask */

/* These two give up if somebody is holding the lock for long. */
bool rwlock_read_soon(struct rwlock *lock);
bool rwlock_write_soon(struct rwlock *lock);
