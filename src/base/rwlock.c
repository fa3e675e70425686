/* rwlock.c: a writer that leaves turns the waiting readers into holders, and flips the phase to
 * tell them. It cannot flip again before they have left. A writer that gives up flips nothing. */
#include "base/rwlock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* The state: a writer has the lock or is next, the phase, and two counts of readers. */
enum { WRITER = 1, PHASE = 2, WAITER = 1 << 2, HOLDER = 1 << 17, WAITERS = HOLDER - WAITER };
enum { OPEN, TAKEN, CONTESTED }; /* the turnstile */

#define SOON_NS 20000000 /* longer than any ordinary hold */
#define NEVER UINT64_MAX

/* False once the deadline has passed. `who` is WRITER or WAITER, so that a wake can choose. */
static bool futex(_Atomic uint32_t *word, int call, uint32_t value, int who, uint64_t deadline_ns)
{
    struct timespec at = {(time_t)(deadline_ns / 1000000000), (long)(deadline_ns % 1000000000)};
    int saved = errno;
    long result = syscall(SYS_futex, word, call | FUTEX_PRIVATE_FLAG, value,
                          deadline_ns == NEVER ? NULL : &at, NULL, who);
    bool is_in_time = result >= 0 || errno != ETIMEDOUT;
    errno = saved;
    return is_in_time;
}

static bool read_until(struct rwlock *lock, uint64_t deadline_ns)
{
    uint32_t seen = lock->state;
    while (!atomic_compare_exchange_weak(&lock->state, &seen,
                                         seen + (seen & WRITER ? WAITER : HOLDER)))
        ;
    if (!(seen & WRITER))
        return true;
    bool is_in_time = true;
    for (uint32_t phase = seen & PHASE; ((seen = lock->state) & PHASE) == phase;) {
        if (seen & WRITER && is_in_time)
            is_in_time = futex(&lock->state, FUTEX_WAIT_BITSET, seen, WAITER, deadline_ns);
        else if (atomic_compare_exchange_weak(&lock->state, &seen,
                                              seen - WAITER + (seen & WRITER ? 0 : HOLDER)))
            return !(seen & WRITER);
    }
    return true;
}

void rwlock_read(struct rwlock *lock)
{
    read_until(lock, NEVER);
}

bool rwlock_read_soon(struct rwlock *lock)
{
    return rwlock_try_read(lock) || read_until(lock, clock_monotonic_ns() + SOON_NS);
}

bool rwlock_try_read(struct rwlock *lock)
{
    uint32_t seen = lock->state;
    while (!(seen & WRITER) && !atomic_compare_exchange_weak(&lock->state, &seen, seen + HOLDER))
        ;
    return !(seen & WRITER);
}

void rwlock_end_read(struct rwlock *lock)
{
    uint32_t left = atomic_fetch_sub(&lock->state, HOLDER) - HOLDER;
    if (left < HOLDER && left & WRITER)
        futex(&lock->state, FUTEX_WAKE_BITSET, 1, WRITER, NEVER);
}

static void leave(struct rwlock *lock, uint32_t last_state)
{
    if (last_state & WAITERS)
        futex(&lock->state, FUTEX_WAKE_BITSET, INT_MAX, WAITER, NEVER);
    if (atomic_exchange(&lock->turnstile, OPEN) == CONTESTED)
        futex(&lock->turnstile, FUTEX_WAKE_BITSET, 1, WRITER, NEVER);
}

static bool write_until(struct rwlock *lock, uint64_t deadline_ns)
{
    if (!atomic_compare_exchange_strong(&lock->turnstile, &(uint32_t){OPEN}, TAKEN))
        while (atomic_exchange(&lock->turnstile, CONTESTED) != OPEN)
            if (!futex(&lock->turnstile, FUTEX_WAIT_BITSET, CONTESTED, WRITER, deadline_ns))
                return false;
    lock->state += WRITER;
    for (uint32_t seen; (seen = lock->state) >= HOLDER;) {
        if (!futex(&lock->state, FUTEX_WAIT_BITSET, seen, WRITER, deadline_ns)) {
            leave(lock, atomic_fetch_sub(&lock->state, WRITER));
            return false;
        }
    }
    return true;
}

void rwlock_write(struct rwlock *lock)
{
    write_until(lock, NEVER);
}

bool rwlock_write_soon(struct rwlock *lock)
{
    return rwlock_try_write(lock) || write_until(lock, clock_monotonic_ns() + SOON_NS);
}

bool rwlock_try_write(struct rwlock *lock)
{
    if (!atomic_compare_exchange_strong(&lock->turnstile, &(uint32_t){OPEN}, TAKEN))
        return false;
    uint32_t unheld = lock->state % HOLDER;
    if (atomic_compare_exchange_strong(&lock->state, &unheld, unheld + WRITER))
        return true;
    leave(lock, 0);
    return false;
}

void rwlock_end_write(struct rwlock *lock)
{
    uint32_t seen = lock->state;
    while (!atomic_compare_exchange_weak(&lock->state, &seen,
                                         seen / WAITER * HOLDER + (~seen & PHASE)))
        ;
    leave(lock, seen);
}

bool rwlock_is_wanted(const struct rwlock *lock)
{
    return lock->state & WAITERS || lock->turnstile == CONTESTED;
}
