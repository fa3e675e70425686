/* crew.c: helpers start when first needed, poll for tasks a while, and then sleep. */
#include "base/crew.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/thread.h"

enum { POLL_NS = 200000 };

struct member {
    sem_t woken;
    atomic_bool is_asleep;
};

static struct {
    pthread_mutex_t hired;
    unsigned n_started;
    _Atomic unsigned n_threads, n_tasks;
    void (*run)(unsigned task);            /* fixed while any task is unfinished */
    struct member members[CREW_MAX_TASKS]; /* the first stands for the caller */
    _Alignas(64) _Atomic uint64_t unclaimed;
    _Alignas(64) _Atomic unsigned n_unfinished;
} crew = {PTHREAD_MUTEX_INITIALIZER, .n_started = 1};

/* A forked child has none of the helpers, nor whoever had hired them. */
static void forget_helpers(void)
{
    memset(&crew, 0, sizeof crew);
    pthread_mutex_init(&crew.hired, NULL);
    crew.n_started = 1;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_helpers);
}

/* Each wakes two more, since a wake-up takes as long as a task. One that is missed costs time. */
static void wake_others(unsigned self)
{
    for (unsigned i = 2 * self + 1; i <= 2 * self + 2 && i < crew.n_threads; i++)
        if (crew.members[i].is_asleep && atomic_exchange(&crew.members[i].is_asleep, false))
            sem_post(&crew.members[i].woken);
}

static void take_tasks(unsigned self)
{
    wake_others(self);
    unsigned own_first = self * crew.n_tasks / crew.n_threads % CREW_MAX_TASKS;
    for (uint64_t unclaimed; (unclaimed = crew.unclaimed) != 0;) {
        uint64_t onward = unclaimed >> own_first << own_first;
        unsigned task = (unsigned)__builtin_ctzll(onward ? onward : unclaimed);
        uint64_t bit = UINT64_C(1) << task;
        if (atomic_fetch_and(&crew.unclaimed, ~bit) & bit) {
            crew.run(task);
            crew.n_unfinished--;
        }
    }
}

static void *help(void *argument)
{
    struct member *member = argument;
    unsigned self = (unsigned)(member - crew.members);
    for (;;) {
        uint64_t busy_ns = clock_monotonic_ns();
        while (self < crew.n_threads && clock_monotonic_ns() - busy_ns < POLL_NS) {
            if (crew.unclaimed == 0) {
                sched_yield();
            } else {
                take_tasks(self);
                busy_ns = clock_monotonic_ns();
            }
        }
        member->is_asleep = true;
        sem_wait(&member->woken);
    }
    return NULL;
}

bool crew_hire(unsigned n_threads)
{
    if (pthread_mutex_trylock(&crew.hired) != 0)
        return false;
    crew.n_threads = (unsigned)min_u64(max_u64(n_threads, 1), CREW_MAX_TASKS);
    for (pthread_t thread; crew.n_started < crew.n_threads; crew.n_started++) {
        struct member *member = &crew.members[crew.n_started];
        sem_init(&member->woken, 0, 0);
        if (thread_start(&thread, "filterd-crew", help, member) != STATUS_OK)
            break; /* fewer will do */
        pthread_detach(thread);
    }
    return true;
}

void crew_dismiss(void)
{
    pthread_mutex_unlock(&crew.hired);
}

void crew_start(unsigned n_tasks, void (*run)(unsigned task))
{
    crew.run = run;
    crew.n_unfinished = crew.n_tasks = n_tasks;
    crew.unclaimed = n_tasks == 0 ? 0 : UINT64_MAX >> (CREW_MAX_TASKS - n_tasks);
    wake_others(0);
}

void crew_finish(void)
{
    take_tasks(0);
    /* A helper that takes this long has lost its core, and may have this one. */
    for (uint64_t start_ns = clock_monotonic_ns(); crew.n_unfinished > 0;)
        if (clock_monotonic_ns() - start_ns > POLL_NS)
            nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
}

void crew_run(unsigned n_tasks, void (*run)(unsigned task))
{
    crew_start(n_tasks, run);
    crew_finish();
}
