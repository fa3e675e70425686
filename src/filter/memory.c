/* memory.c: ordinary memory for tables. */
#include "filter/memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/heap.h"

#define HUGE_PAGE_BYTES (2 * MiB)

/* Without huge pages, nearly every probe of a large table also misses the TLB. */
static void *map_table(uint64_t size_bytes)
{
    size_t size = round_up(size_bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    char *mapping = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t head_bytes = -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    char *table = mapping + head_bytes;
    if (head_bytes > 0)
        munmap(mapping, head_bytes);
    munmap(table + size, HUGE_PAGE_BYTES - head_bytes);
    madvise(table, size, MADV_HUGEPAGE); /* only a hint */
    return table;
}

static enum status host_alloc(void *context, uint64_t size_bytes, void **out)
{
    (void)context;
    void *table = size_bytes >= HEAP_MAX_BYTES ? map_table(size_bytes) : heap_alloc(size_bytes);
    if (!table)
        return fail_with(STATUS_NO_MEMORY, "%" PRIu64 " bytes are needed, but the system refused",
                         size_bytes);
    *out = table;
    return STATUS_OK;
}

static void host_free(void *context, void *table, uint64_t size_bytes)
{
    (void)context;
    if (size_bytes >= HEAP_MAX_BYTES)
        munmap(table, size_bytes);
    else
        heap_free(table, size_bytes);
}

const struct table_allocator host_table_allocator = {.alloc = host_alloc, .free = host_free};
