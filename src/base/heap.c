/* heap.c: slabs of equal objects, in runs of pages.
 *
 * A run is a power of two long and aligned to that. Its untouched pages cost nothing, and a free
 * one keeps only its address. A small object lies in a run with at least seven others of its size,
 * behind a header; a large one has a run to itself. */
#include "base/heap.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

enum { ALIGN_BYTES = 64, MIN_RUN_BYTES = 16384, MAX_SMALL_BYTES = 32768, N_ORDERS = 22 };
enum {
    FINE_BYTES = 8,
    MAX_FINE_BYTES = 512
}; /* up to the second, sizes go in steps of the first */

/* Few mappings, since the kernel allows a process only 65,530. */
#define REGION_BYTES (8 * HEAP_MAX_BYTES)

/* The sanitizer checks only what comes from malloc(). */
#ifdef __SANITIZE_ADDRESS__
#define USES_MALLOC true
#else
#define USES_MALLOC false
#endif

struct slab {
    struct slab *prev, *next; /* among those of its size that have room */
    void *freed;              /* objects, each pointing to the next */
    size_t n_live, touched_bytes;
};

static struct {
    pthread_mutex_t mutex;
    struct slab *with_room[MAX_SMALL_BYTES / FINE_BYTES + 1];
    struct runs {
        char *next, *end; /* never used yet */
        char **freed;     /* with room for every run ever made */
        size_t n_freed, n_made;
    } runs[N_ORDERS];
    _Atomic uint64_t waste_bytes, reusable_bytes; /* the second is part of the first */
} heap = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&heap.mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&heap.mutex);
}

/* Before any other, so that a fork takes this mutex last. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static size_t whole_pages(size_t size_bytes)
{
    return round_up(size_bytes, (size_t)getpagesize());
}

static size_t object_bytes(size_t size_bytes)
{
    return round_up(max_u64(size_bytes, 1), size_bytes > MAX_FINE_BYTES ? ALIGN_BYTES : FINE_BYTES);
}

static unsigned order_for(size_t size_bytes)
{
    size_t run_bytes = size_bytes > MAX_SMALL_BYTES ? size_bytes : 9 * object_bytes(size_bytes);
    return 64 - (unsigned)__builtin_clzll(whole_pages(max_u64(run_bytes, MIN_RUN_BYTES)) - 1);
}

static char *take_run(unsigned order)
{
    struct runs *runs = &heap.runs[order];
    size_t run_bytes = (size_t)1 << order;
    if (runs->n_freed > 0)
        return runs->freed[--runs->n_freed];
    if (runs->next == runs->end) {
        /* The list is empty here, so it can be replaced, and its pages cost nothing till used. */
        size_t n_made = runs->n_made + REGION_BYTES / run_bytes;
        char **list = realloc(runs->freed, n_made * sizeof *list);
        runs->freed = list ? list : runs->freed;
        char *region = list ? mmap(NULL, REGION_BYTES + run_bytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                            : MAP_FAILED;
        if (region == MAP_FAILED)
            return NULL;
        madvise(region, REGION_BYTES + run_bytes, MADV_NOHUGEPAGE);
        runs->n_made = n_made;
        runs->next = region + -(uintptr_t)region % run_bytes;
        runs->end = runs->next + REGION_BYTES;
    }
    runs->next += run_bytes;
    return runs->next - run_bytes;
}

static void give_run(unsigned order, void *run, size_t touched_bytes)
{
    if (madvise(run, whole_pages(touched_bytes), MADV_DONTNEED) != 0)
        memset(run, 0, touched_bytes); /* the program has locked its pages */
    pthread_mutex_lock(&heap.mutex);
    heap.runs[order].freed[heap.runs[order].n_freed++] = run;
    pthread_mutex_unlock(&heap.mutex);
}

static bool is_full(const struct slab *slab, size_t size_bytes)
{
    size_t run_bytes = (size_t)1 << order_for(size_bytes);
    return !slab->freed && slab->touched_bytes + object_bytes(size_bytes) > run_bytes;
}

static void *take_small(size_t size_bytes)
{
    struct slab **list = &heap.with_room[object_bytes(size_bytes) / FINE_BYTES], *slab = *list;
    if (!slab) {
        if (!(slab = (void *)take_run(order_for(size_bytes))))
            return NULL;
        DL_PREPEND(*list, slab);
    }
    void *object = slab->freed;
    if (object) {
        slab->freed = *(void **)object;
        heap.reusable_bytes -= object_bytes(size_bytes);
    } else {
        size_t offset = max_u64(slab->touched_bytes, ALIGN_BYTES);
        object = (char *)slab + offset;
        heap.waste_bytes +=
            whole_pages(offset + object_bytes(size_bytes)) - whole_pages(slab->touched_bytes);
        slab->touched_bytes = offset + object_bytes(size_bytes);
    }
    slab->n_live++;
    if (is_full(slab, size_bytes))
        DL_DELETE(*list, slab);
    heap.waste_bytes -= size_bytes;
    return object;
}

/* The only slab with room is kept, or one filter that comes and goes would cost system calls. */
static void give_small(void *object, size_t size_bytes)
{
    unsigned order = order_for(size_bytes);
    struct slab *slab = (void *)((char *)object - (uintptr_t)object % ((size_t)1 << order));
    struct slab **list = &heap.with_room[object_bytes(size_bytes) / FINE_BYTES];
    pthread_mutex_lock(&heap.mutex);
    if (is_full(slab, size_bytes))
        DL_PREPEND(*list, slab);
    *(void **)object = slab->freed;
    slab->freed = object;
    heap.reusable_bytes += object_bytes(size_bytes);
    heap.waste_bytes += size_bytes;
    bool goes = --slab->n_live == 0 && (slab->prev != slab || slab->touched_bytes > 16 * KiB);
    if (goes) {
        DL_DELETE(*list, slab);
        heap.waste_bytes -= whole_pages(slab->touched_bytes);
        heap.reusable_bytes -= slab->touched_bytes - ALIGN_BYTES;
    }
    pthread_mutex_unlock(&heap.mutex);
    if (goes)
        give_run(order, slab, slab->touched_bytes);
}

void *heap_alloc(size_t size_bytes)
{
    bool is_small = size_bytes <= MAX_SMALL_BYTES;
    void *memory;
    if (USES_MALLOC) {
        memory =
            size_bytes % ALIGN_BYTES ? malloc(size_bytes) : aligned_alloc(ALIGN_BYTES, size_bytes);
    } else {
        pthread_mutex_lock(&heap.mutex);
        memory = is_small ? take_small(size_bytes) : take_run(order_for(size_bytes));
        pthread_mutex_unlock(&heap.mutex);
    }
    if (memory && (is_small || USES_MALLOC))
        memset(memory, 0, size_bytes);
    else if (memory)
        heap.waste_bytes += whole_pages(size_bytes) - size_bytes;
    return memory;
}

void heap_free(void *memory, size_t size_bytes)
{
    if (USES_MALLOC || !memory) {
        free(memory);
    } else if (size_bytes <= MAX_SMALL_BYTES) {
        give_small(memory, size_bytes);
    } else {
        heap.waste_bytes -= whole_pages(size_bytes) - size_bytes;
        give_run(order_for(size_bytes), memory, size_bytes);
    }
}

uint64_t heap_waste_bytes(void)
{
    uint64_t waste_bytes = heap.waste_bytes;
    /* Many times over, since the last object to fit may have taken fresh pages past the limit. */
    return waste_bytes - min_u64(waste_bytes, min_u64(16 * heap.reusable_bytes, 2 * MiB));
}
