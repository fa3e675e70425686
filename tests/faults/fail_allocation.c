/* fail_allocation.c: fails the program's own allocation number $FAULT_FAIL_AT, and counts those
 * that it never gave back nor keeps in a global. Threads and mappings count as allocations.
 *
 * Calls from shared libraries are left alone: libuv and libgomp abort when theirs fail. */
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>

#include "preload.h"

enum { MAX_LIVE = 4096 };

static uintptr_t program_start = UINTPTR_MAX, program_end;
static void *const *globals, *const *globals_end;
static _Atomic uint64_t n_calls;
static void *_Atomic live[MAX_LIVE];
static _Atomic size_t n_slots_used, n_mapped_pages;

static size_t n_pages(size_t size)
{
    return (size + getpagesize() - 1) / getpagesize();
}

static int find_program(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size, (void)context;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)) {
            program_start = object->dlpi_addr + segment->p_vaddr;
            program_end = program_start + segment->p_memsz;
        }
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W)) {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers */
            globals = (void *const *)(object->dlpi_addr + segment->p_vaddr);
            globals_end = globals + segment->p_memsz / sizeof *globals;
        }
    }
    return 1; /* the program comes first */
}

static bool is_program(void *address)
{
    return (uintptr_t)address >= program_start && (uintptr_t)address < program_end;
}

static __typeof__(free) *next_free(void)
{
    DECLARE_NEXT(free);
    return next;
}

static bool fails(const char *name, void *caller)
{
    next_free(); /* now, since dlsym() itself calls free(), and cannot be entered twice */
    if (!is_program(caller) || ++n_calls != setting("FAULT_FAIL_AT"))
        return false;
    report("failed %s", name);
    errno = ENOMEM;
    return true;
}

static bool replace(void *old, void *new)
{
    for (size_t i = 0; i < n_slots_used && i < MAX_LIVE; i++)
        if (live[i] == old && atomic_compare_exchange_strong(&live[i], &(void *){old}, new))
            return true;
    return false;
}

static void *remember(void *block, void *caller)
{
    while (block && is_program(caller) && !replace(NULL, block))
        if (n_slots_used++ >= MAX_LIVE)
            abort();
    return block;
}

#define CALLER __builtin_return_address(0)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

#define ALLOCATING(type, name, parameters, arguments)                                              \
    type name parameters                                                                           \
    {                                                                                              \
        DECLARE_NEXT(name);                                                                        \
        return fails(#name, CALLER) ? NULL : remember(next arguments, CALLER);                     \
    }

ALLOCATING(void *, malloc, (size_t size), (size))
ALLOCATING(void *, calloc, (size_t n_items, size_t size), (n_items, size))
ALLOCATING(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATING(char *, strdup, (const char *text), (text))
ALLOCATING(char *, strndup, (const char *text, size_t size), (text, size))

static void *resize(void *old, size_t size, void *caller)
{
    DECLARE_NEXT(realloc);
    if (fails("realloc", caller))
        return NULL;
    if (old)
        replace(old, NULL);
    return remember(next(old, size), caller);
}

void *realloc(void *old, size_t size)
{
    return resize(old, size, CALLER);
}

void *reallocarray(void *old, size_t n_items, size_t size)
{
    return __builtin_mul_overflow(n_items, size, &size) ? NULL : resize(old, size, CALLER);
}

void free(void *block)
{
    if (block)
        replace(block, NULL);
    next_free()(block);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    DECLARE_NEXT(mmap);
    if (fails("mmap", CALLER))
        return MAP_FAILED;
    void *mapping = next(address, size, protection, flags, fd, offset);
    if (mapping != MAP_FAILED && is_program(CALLER))
        n_mapped_pages += n_pages(size);
    return mapping;
}

int munmap(void *address, size_t size)
{
    DECLARE_NEXT(munmap);
    if (is_program(CALLER))
        n_mapped_pages -= n_pages(size);
    return next(address, size);
}

/* Only base/heap.c gives this advice, to the regions that it keeps for good. */
int madvise(void *address, size_t size, int advice)
{
    DECLARE_NEXT(madvise);
    if (advice == MADV_NOHUGEPAGE && is_program(CALLER))
        n_mapped_pages -= n_pages(size);
    return next(address, size, advice);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    DECLARE_NEXT(pthread_create);
    return fails("pthread_create", CALLER) ? EAGAIN : next(thread, attributes, run, argument);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static bool is_in_a_global(const void *block)
{
    for (void *const *word = globals; word < globals_end; word++)
        if (*word == block)
            return true;
    return false;
}

static void report_totals(int status, void *context)
{
    (void)status, (void)context;
    int n_live = n_mapped_pages != 0;
    for (size_t i = 0; i < MAX_LIVE; i++)
        n_live += live[i] && !is_in_a_global(live[i]);
    report("%llu calls, %d leaked", (unsigned long long)n_calls, n_live);
}

__attribute__((constructor)) static void start(void)
{
    dl_iterate_phdr(find_program, NULL);
    on_exit(report_totals, NULL); /* runs after libuv's destructor, which ends its workers */
}
