/* emulator.c: see emulator.h. */
#include "emulator.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/bytes.h"

enum { MAX_BLOCK_THREADS = 1024, MAX_GRID_SIDE = 65535, STACK_BYTES = 65536 };

enum state { RUNNABLE, AT_BALLOT, AT_SHUFFLE, AT_BARRIER, ENDED };

struct context {
    void *registers[5]; /* as __builtin_setjmp() wants */
};

struct thread {
    struct context context;
    struct uint3 index;
    enum state state;
    int line;
    unsigned mask, source_lane;
    uint64_t given, received;
};

struct uint3 threadIdx, blockIdx, blockDim, gridDim;

static struct thread threads[MAX_BLOCK_THREADS], *running;
static struct context scheduler;
static const struct emulated_launch *current;

void emulator_fail(const char *reason, int line)
{
    fprintf(stderr, "line %d of a kernel, block (%u, %u): %s\n", line, blockIdx.x, blockIdx.y,
            reason);
    abort();
}

/* ---- Coroutines. swapcontext() makes a system call, and there are millions of switches. ---- */

#define SWITCHES __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

SWITCHES static void jump(struct context *to)
{
    __builtin_longjmp(to->registers, 1);
}

/* Hidden from the compiler, which would otherwise conclude that a switch spares most registers. */
static void (*volatile opaque_jump)(struct context *to) = jump;

SWITCHES static void switch_context(struct context *from, struct context *to)
{
    if (__builtin_setjmp(from->registers) == 0)
        opaque_jump(to);
}

static void run_thread_of_every_block(void)
{
    for (;;) {
        switch_context(&running->context, &scheduler);
        current->run_thread(current->context);
        running->state = ENDED;
    }
}

SWITCHES static void enter(const ucontext_t *start)
{
    if (__builtin_setjmp(scheduler.registers) == 0)
        setcontext(start);
}

static void create_thread(struct thread *thread)
{
    ucontext_t start;
    if (getcontext(&start) != 0)
        abort();
    start.uc_link = NULL;
    start.uc_stack.ss_size = STACK_BYTES;
    start.uc_stack.ss_sp =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start.uc_stack.ss_sp == MAP_FAILED)
        abort();
    makecontext(&start, run_thread_of_every_block, 0);
    running = thread;
    enter(&start);
}

/* ---- What a thread calls ---- */

unsigned emulator_lane(void)
{
    return (unsigned)(running - threads) % WARP_THREADS;
}

static uint64_t wait_at(enum state state, unsigned mask, uint64_t value, int line)
{
    if (!(mask >> emulator_lane() & 1))
        emulator_fail("a thread is not in its own mask", line);
    running->state = state;
    running->line = line;
    running->mask = mask;
    running->given = value;
    switch_context(&running->context, &scheduler);
    return running->received;
}

void emulator_barrier(int line)
{
    wait_at(AT_BARRIER, ~0U, 0, line);
}

unsigned emulator_ballot(unsigned mask, int predicate, int line)
{
    return (unsigned)wait_at(AT_BALLOT, mask, predicate != 0, line);
}

uint64_t emulator_shuffle(unsigned mask, uint64_t value, unsigned source_lane, int line)
{
    if (!(mask >> source_lane & 1))
        emulator_fail("a shuffle reads a thread outside its mask", line);
    running->source_lane = source_lane;
    return wait_at(AT_SHUFFLE, mask, value, line);
}

/* ---- The scheduler ---- */

static bool wait_together(const struct thread *a, const struct thread *b)
{
    return a->state == b->state && a->line == b->line && a->mask == b->mask;
}

/* Ends the call that `waiter` is in, if its whole mask has come. CUDA would excuse a thread that
 * has ended, but a kernel's warps are meant to stay whole. */
static bool exchange(struct thread *warp, const struct thread *waiter)
{
    unsigned ballot = 0, mask = waiter->mask;
    for (unsigned lane = 0; lane < WARP_THREADS; lane++) {
        if (!(mask >> lane & 1))
            continue;
        if (!wait_together(&warp[lane], waiter))
            return false;
        ballot |= (unsigned)(warp[lane].given & 1) << lane;
    }
    for (unsigned lane = 0; lane < WARP_THREADS; lane++) {
        struct thread *thread = &warp[lane];
        if (mask >> lane & 1) {
            thread->received =
                thread->state == AT_BALLOT ? ballot : warp[thread->source_lane].given;
            thread->state = RUNNABLE;
        }
    }
    return true;
}

/* Until each of its threads has ended or is at a barrier. */
static void run_warp(struct thread *warp, bool backwards)
{
    for (bool exchanged = true; exchanged;) {
        for (unsigned i = 0; i < WARP_THREADS; i++) {
            running = &warp[backwards ? WARP_THREADS - 1 - i : i];
            threadIdx = running->index;
            if (running->state == RUNNABLE)
                switch_context(&scheduler, &running->context);
        }
        const struct thread *stuck = NULL;
        exchanged = false;
        for (const struct thread *thread = warp; thread < warp + WARP_THREADS; thread++) {
            if (thread->state != AT_BALLOT && thread->state != AT_SHUFFLE)
                continue;
            if (exchange(warp, thread))
                exchanged = true;
            else
                stuck = thread;
        }
        if (stuck && !exchanged)
            emulator_fail("only part of its mask calls a warp primitive", stuck->line);
    }
}

/* False if every thread has ended. */
static bool pass_barrier(unsigned n_threads)
{
    const struct thread *waiter = threads;
    while (waiter < threads + n_threads && waiter->state == ENDED)
        waiter++;
    if (waiter == threads + n_threads)
        return false;
    for (unsigned i = 0; i < n_threads; i++)
        if (!wait_together(&threads[i], waiter))
            emulator_fail("only part of a block reaches a barrier", waiter->line);
    for (unsigned i = 0; i < n_threads; i++)
        threads[i].state = RUNNABLE;
    return true;
}

/* The range takes in the sanitizer's gaps between variables. */
__attribute__((no_sanitize("address"))) static void spoil_shared_memory(void)
{
    for (volatile char *byte = current->shared; byte != current->shared_end; byte++)
        *byte = 0x5A;
}

static void run_block(unsigned n_threads)
{
    static bool backwards;
    backwards = !backwards;
    spoil_shared_memory();
    unsigned n_warps = (unsigned)divide_up(n_threads, WARP_THREADS);
    for (unsigned i = 0; i < n_warps * WARP_THREADS; i++) {
        if (!threads[i].context.registers[1])
            create_thread(&threads[i]);
        threads[i].state = i < n_threads ? RUNNABLE : ENDED;
        threads[i].index = (struct uint3){i % blockDim.x, i / blockDim.x % blockDim.y,
                                          i / blockDim.x / blockDim.y};
    }
    do
        for (unsigned i = 0; i < n_warps; i++)
            run_warp(&threads[WARP_THREADS * (backwards ? n_warps - 1 - i : i)], backwards);
    while (pass_barrier(n_threads));
}

void emulator_launch(const struct emulated_launch *launch)
{
    current = launch;
    gridDim = launch->grid;
    blockDim = launch->block;
    uint64_t n_threads = (uint64_t)blockDim.x * blockDim.y * blockDim.z;
    if (n_threads == 0 || n_threads > MAX_BLOCK_THREADS || !gridDim.x || !gridDim.y || !gridDim.z ||
        gridDim.y > MAX_GRID_SIDE || gridDim.z > MAX_GRID_SIDE)
        emulator_fail("a card would refuse this grid", 0);
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                run_block((unsigned)n_threads);
}
