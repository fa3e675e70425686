/* rwlock.h: a read-write lock that starves neither side. Not recursive, even for readers.
 *
 * Readers wait behind a waiting writer. Writers queue at a turnstile, so the lock itself sees one
 * at a time and lets the waiting readers in between two of them. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

struct rwlock {
    pthread_rwlock_t lock;
    pthread_mutex_t turnstile;
};

static inline void rwlock_init(struct rwlock *lock)
{
    *lock = (struct rwlock){PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                            PTHREAD_MUTEX_INITIALIZER};
}

static inline void rwlock_destroy(struct rwlock *lock)
{
    pthread_rwlock_destroy(&lock->lock);
    pthread_mutex_destroy(&lock->turnstile);
}

static inline void rwlock_read(struct rwlock *lock)
{
    pthread_rwlock_rdlock(&lock->lock);
}

static inline bool rwlock_try_read(struct rwlock *lock)
{
    return pthread_rwlock_tryrdlock(&lock->lock) == 0;
}

static inline void rwlock_end_read(struct rwlock *lock)
{
    pthread_rwlock_unlock(&lock->lock);
}

static inline void rwlock_write(struct rwlock *lock)
{
    pthread_mutex_lock(&lock->turnstile);
    pthread_rwlock_wrlock(&lock->lock);
}

static inline bool rwlock_try_write(struct rwlock *lock)
{
    if (pthread_mutex_trylock(&lock->turnstile) != 0)
        return false;
    if (pthread_rwlock_trywrlock(&lock->lock) == 0)
        return true;
    pthread_mutex_unlock(&lock->turnstile);
    return false;
}

static inline void rwlock_end_write(struct rwlock *lock)
{
    pthread_rwlock_unlock(&lock->lock);
    pthread_mutex_unlock(&lock->turnstile);
}

/* Longer than any ordinary hold. */
static inline struct timespec rwlock_soon(void)
{
    struct timespec at;
    clock_gettime(CLOCK_REALTIME, &at);
    at.tv_nsec += 20000000;
    return (struct timespec){at.tv_sec + at.tv_nsec / 1000000000, at.tv_nsec % 1000000000};
}

/* These two give up if somebody is holding the lock for long. */

static inline bool rwlock_read_soon(struct rwlock *lock)
{
    if (rwlock_try_read(lock))
        return true;
    struct timespec deadline = rwlock_soon();
    return pthread_rwlock_timedrdlock(&lock->lock, &deadline) == 0;
}

static inline bool rwlock_write_soon(struct rwlock *lock)
{
    if (rwlock_try_write(lock))
        return true;
    struct timespec deadline = rwlock_soon();
    if (pthread_mutex_timedlock(&lock->turnstile, &deadline) != 0)
        return false;
    if (pthread_rwlock_timedwrlock(&lock->lock, &deadline) == 0)
        return true;
    pthread_mutex_unlock(&lock->turnstile);
    return false;
}
