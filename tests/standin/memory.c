/* memory.c: the stand-in's card, managed and registered memory.
 *
 * The card's addresses for its own and for registered memory have a high bit set, so a host that
 * uses one crashes, and a kernel that is given the host's address is caught. A call that releases
 * does so even when it reports a failure, as the end of the process would. */
#include <assert.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "managed.h"

#define CARD_ADDRESS_BIT ((uintptr_t)1 << 54)

enum region_kind { REGION_CARD, REGION_MANAGED, REGION_REGISTERED };

struct region {
    uintptr_t address;
    size_t size;
    enum region_kind kind;
    bool resident;       /* it takes up the card's memory */
    struct pages *pages; /* if it is managed */
    int device;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *regions; /* a search tree */

/* Regions that overlap are equal. */
static int compare_regions(const void *left, const void *right)
{
    const struct region *a = left, *b = right;
    return (a->address >= b->address + b->size) - (b->address >= a->address + a->size);
}

static struct region *find_region(uintptr_t address, size_t size)
{
    pthread_mutex_lock(&mutex);
    struct region **node =
        tfind(&(struct region){.address = address, .size = size}, &regions, compare_regions);
    struct region *region = node ? *node : NULL;
    pthread_mutex_unlock(&mutex);
    return region;
}

static cudaError_t add_region(struct region wanted)
{
    struct region *region = malloc(sizeof *region);
    if (!region)
        return cudaErrorMemoryAllocation;
    *region = wanted;
    pthread_mutex_lock(&mutex);
    struct region **node = tsearch(region, &regions, compare_regions);
    cudaError_t error = !node             ? cudaErrorMemoryAllocation
                        : *node != region ? cudaErrorHostMemoryAlreadyRegistered
                                          : cudaSuccess;
    pthread_mutex_unlock(&mutex);
    if (error == cudaSuccess)
        standin.n_held++;
    else
        free(region);
    return error;
}

/* Like the real calls, waits for the work that may be using the region. */
static struct region remove_region(uintptr_t address)
{
    standin_drain();
    struct region *region = find_region(address, 1);
    assert(region && region->address == address);
    struct region removed = *region;
    pthread_mutex_lock(&mutex);
    tdelete(region, &regions, compare_regions);
    pthread_mutex_unlock(&mutex);
    free(region);
    standin.n_held--;
    return removed;
}

static const struct region *reach_region(const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)address;
    const struct region *region = find_region(start, 1);
    assert(region && size <= region->address + region->size - start);
    return region;
}

static char *card_view(const struct region *region, const void *address)
{
    return region->pages ? region->pages->card + ((uintptr_t)address - region->address)
                         : (char *)((uintptr_t)address & ~CARD_ADDRESS_BIT);
}

void *standin_reach(const void *address, size_t size)
{
    const struct region *region = reach_region(address, size);
    pages_touch(region->pages, (uintptr_t)address - region->address, size);
    return card_view(region, address);
}

struct reached standin_reach_table(const void *address, size_t size)
{
    const struct region *region = reach_region(address, size);
    return (struct reached){card_view(region, address), region->pages, region->kind != REGION_CARD};
}

__attribute__((no_sanitize("thread"), noinline)) static const void *
read_racing(const volatile uint32_t *from, size_t size, struct line *to)
{
    uint32_t words[sizeof *to / sizeof *from];
    for (size_t i = 0; i < size / sizeof *from; i++)
        words[i] = from[i];
    return memcpy(to, words, size);
}

const void *standin_read(struct reached table, size_t offset, size_t size, struct line *room)
{
    const void *bytes = table.bytes + offset;
    if (table.pages)
        pages_touch(table.pages, (size_t)(table.bytes - table.pages->card) + offset, size);
    return table.shared ? read_racing(bytes, size, room) : bytes;
}

static uint64_t free_card_bytes(void)
{
    uint64_t limit_bytes = standin.card_limit_bytes;
    return limit_bytes - min_u64(standin.card_bytes, limit_bytes);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = free_card_bytes();
    *total_bytes = standin.card_limit_bytes;
    return standin_call(cudaErrorUnknown);
}

static void free_memory(const struct region *region)
{
    if (region->pages)
        pages_free(region->pages);
    else
        free((void *)(region->address & ~CARD_ADDRESS_BIT));
}

static cudaError_t allocate(void **out, size_t size, enum region_kind kind)
{
    cudaError_t error = standin_call(cudaErrorMemoryAllocation);
    if (error != cudaSuccess)
        return error;
    assert(size > 0 && (kind == REGION_CARD || size <= free_card_bytes()));
    struct region region = {.size = size, .kind = kind, .resident = kind == REGION_CARD};
    region.device = standin_device();
    if (kind == REGION_MANAGED) {
        region.pages = pages_new(size);
        region.address = (uintptr_t)region.pages->host;
    } else {
        void *memory = size <= free_card_bytes() ? aligned_alloc(256, round_up(size, 256)) : NULL;
        if (!memory)
            return cudaErrorMemoryAllocation;
        region.address = (uintptr_t)memory | CARD_ADDRESS_BIT;
    }
    memset(card_view(&region, (void *)region.address), 0xA5, size); /* neither call clears */
    error = add_region(region);
    if (error != cudaSuccess) {
        free_memory(&region);
        return error;
    }
    *(kind == REGION_CARD ? &standin.card_bytes : &standin.managed_bytes) += size;
    *out = (void *)region.address;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t size)
{
    return allocate(address, size, REGION_CARD);
}

cudaError_t cudaMallocManaged(void **address, size_t size, unsigned flags)
{
    assert(flags == cudaMemAttachGlobal && standin.concurrent_managed);
    if (standin.flaw == STANDIN_REFUSES_MANAGED)
        return cudaErrorMemoryAllocation;
    return allocate(address, size, REGION_MANAGED);
}

cudaError_t cudaFree(void *address)
{
    struct region region = remove_region((uintptr_t)address);
    assert(region.kind != REGION_REGISTERED);
    standin.card_bytes -= region.resident ? region.size : 0;
    standin.managed_bytes -= region.kind == REGION_MANAGED ? region.size : 0;
    free_memory(&region);
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address)
{
    static const enum cudaMemoryType types[] = {cudaMemoryTypeDevice, cudaMemoryTypeManaged,
                                                cudaMemoryTypeHost};
    const struct region *region = find_region((uintptr_t)address, 1);
    if (!region) {
        address = (void *)((uintptr_t)address | CARD_ADDRESS_BIT);
        region = find_region((uintptr_t)address, 1);
    }
    *out = region ? (struct cudaPointerAttributes){types[region->kind], region->device,
                                                   (void *)address}
                  : (struct cudaPointerAttributes){cudaMemoryTypeUnregistered, -2, NULL};
    return standin_call(cudaErrorUnknown);
}

int standin_get_range(uintptr_t *start, size_t *size, uintptr_t address)
{
    const struct region *region = reach_region((void *)address, 1);
    *start = region->address;
    *size = region->size;
    return (int)standin_call(cudaErrorUnknown);
}

cudaError_t cudaHostRegister(void *host, size_t size, unsigned flags)
{
    assert(flags == cudaHostRegisterMapped);
    cudaError_t error = standin_call(cudaErrorMemoryAllocation);
    struct region region = {(uintptr_t)host | CARD_ADDRESS_BIT, size, .kind = REGION_REGISTERED};
    return error == cudaSuccess ? add_region(region) : error;
}

cudaError_t cudaHostUnregister(void *host)
{
    struct region region = remove_region((uintptr_t)host | CARD_ADDRESS_BIT);
    assert(region.kind == REGION_REGISTERED);
    return standin_call(cudaErrorUnknown);
}

cudaError_t cudaHostGetDevicePointer(void **address, void *host, unsigned flags)
{
    assert(flags == 0);
    *address = (void *)((uintptr_t)host | CARD_ADDRESS_BIT);
    standin_reach(*address, 1);
    return standin_call(cudaErrorUnknown);
}

static struct region *managed_region(const void *address, size_t size,
                                     struct cudaMemLocation location)
{
    struct region *region = find_region((uintptr_t)address, size);
    assert(region && region->kind == REGION_MANAGED);
    reach_region(address, size);
    assert(location.type == cudaMemLocationTypeHost || location.id == 0);
    return region;
}

cudaError_t cudaMemAdvise(const void *address, size_t size, enum cudaMemoryAdvise advice,
                          struct cudaMemLocation location)
{
    const struct region *region = managed_region(address, size, location);
    assert(advice == cudaMemAdviseSetReadMostly && size == region->size);
    if (standin.flaw == STANDIN_REFUSES_ADVICE)
        return cudaErrorInvalidValue;
    standin.n_advised++;
    region->pages->read_mostly = true;
    return standin_call(cudaErrorUnknown);
}

struct prefetch {
    struct pages *pages;
    size_t offset, size;
    enum page_side side;
};

static void run_prefetch(void *arguments)
{
    const struct prefetch *prefetch = arguments;
    pages_prefetch(prefetch->pages, prefetch->offset, prefetch->size, prefetch->side);
}

cudaError_t cudaMemPrefetchAsync(const void *address, size_t size, struct cudaMemLocation location,
                                 unsigned flags, cudaStream_t stream)
{
    assert(flags == 0 && stream);
    struct region *region = managed_region(address, size, location);
    struct prefetch prefetch = {region->pages, (uintptr_t)address - region->address, size,
                                location.type == cudaMemLocationTypeHost ? ON_HOST : ON_CARD};
    cudaError_t error = standin_enqueue(stream, run_prefetch, &prefetch, sizeof prefetch);
    if (error != cudaSuccess || prefetch.side == ON_HOST)
        return error;
    if (!region->resident) {
        assert(region->size <= free_card_bytes());
        region->resident = true;
        standin.card_bytes += region->size;
    }
    standin.n_prefetches++;
    standin.prefetched_bytes += size;
    return cudaSuccess;
}

struct copy {
    void *to;
    const void *from;
    size_t size;
};

static void *reach_either(const void *address, size_t size)
{
    bool on_card = (uintptr_t)address & CARD_ADDRESS_BIT || find_region((uintptr_t)address, 1);
    return on_card ? standin_reach(address, size) : (void *)address;
}

static void run_copy(void *arguments)
{
    const struct copy *copy = arguments;
    memcpy(reach_either(copy->to, copy->size), reach_either(copy->from, copy->size), copy->size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    assert(kind == cudaMemcpyDefault || (uintptr_t)to & CARD_ADDRESS_BIT);
    return standin_enqueue(stream, run_copy, &(struct copy){to, from, size}, sizeof(struct copy));
}
