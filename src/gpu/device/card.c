/* card.c: the CUDA runtime's calls, as statuses and alike for CUDA 12 and 13. */
#include "gpu/device/card.h"

#include <stdio.h>
#include <time.h>

#include "base/log.h"

enum {
    RESERVE_DIVISOR = 16,
    HANG_S = 30, /* a launch takes microseconds, or seconds if it refaults a managed table */
    NAP_NS = 50000,
};

void card_fail(struct card *card)
{
    if (atomic_exchange(&card->failing, true)) {
        while (!card->faulted)
            card_nap();
        return;
    }
    snprintf(card->fault, sizeof card->fault, "%s", status_message());
    card->tables_lost = card->managed_bytes > 0;
    log_error("the GPU failed: %s; %s", card->fault,
              card->tables_lost ? "its managed tables may be lost" : "the CPU answers from now on");
    if (card->tables_lost && card->options.on_tables_lost)
        card->options.on_tables_lost(card->options.context);
    card->faulted = true;
}

static enum status find_device(int device)
{
    int n_devices = 0, driver_version = 0;
    cudaError_t error = cudaGetDeviceCount(&n_devices);
    /* The runtime's own words for a missing driver say that it is too old. */
    if (error == cudaErrorInsufficientDriver &&
        cudaDriverGetVersion(&driver_version) == cudaSuccess && driver_version == 0)
        return fail_with(STATUS_GPU, "no NVIDIA driver is installed");
    if (error == cudaSuccess && (device < 0 || device >= n_devices))
        return fail_with(STATUS_GPU, "there is no device %d: this machine has %d", device,
                         n_devices);
    return card_status(error, "find a device");
}

static enum gpu_memory choose_memory(const struct card *card)
{
    const struct gpu_options *options = &card->options;
    /* A copy, even the one by which a table gets into managed memory, would come out of the pool
     * that the tables are in, and on top of their limit. */
    if (card_attribute(options->device, cudaDevAttrIntegrated) > 0) {
        if (options->memory != GPU_MEMORY_PINNED && !options->quiet)
            log_info("%s has no memory apart from the host's: using pinned, which makes no copies",
                     card->name);
        return GPU_MEMORY_PINNED;
    }
    if (options->memory == GPU_MEMORY_MANAGED &&
        card_attribute(options->device, cudaDevAttrConcurrentManagedAccess) <= 0) {
        log_warning("%s cannot share managed memory with a running host: using mirror instead",
                    card->name);
        return GPU_MEMORY_MIRROR;
    }
    return options->memory;
}

enum status card_open(struct card *card, const struct gpu_options *options, struct visit *visit)
{
    *card = (struct card){.options = *options, .hang_ns = HANG_S * UINT64_C(1000000000)};
    struct cudaDeviceProp properties;
    uint64_t free_bytes = 0;
    enum status status = find_device(options->device);
    if (status == STATUS_OK)
        status = visit_begin(visit, options->device);
    if (status == STATUS_OK)
        status = card_status(cudaGetDeviceProperties(&properties, options->device),
                             "describe the device");
    if (status == STATUS_OK)
        status = card_free_bytes(&free_bytes);
    if (status != STATUS_OK)
        return status;

    /* Only a hint, for this process: a small cell needs one 32-byte sector, not the usual two. */
    (void)cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 32);
    snprintf(card->name, sizeof card->name, "%.*s", (int)sizeof card->name - 1, properties.name);
    card->reserve_bytes = free_bytes / RESERVE_DIVISOR;
    card->budget.name = "--gpu-memory";
    card->budget.limit_bytes = min_u64(options->card_bytes ? options->card_bytes : UINT64_MAX,
                                       free_bytes - card->reserve_bytes);
    card->options.memory = choose_memory(card);
    return STATUS_OK;
}

enum status card_select(const struct card *card)
{
    return visit_begin(&(struct visit){0}, card->options.device);
}

enum status card_free_bytes(uint64_t *out)
{
    size_t free_bytes = 0, total_bytes = 0;
    cudaError_t error = cudaMemGetInfo(&free_bytes, &total_bytes);
    *out = free_bytes;
    return card_status(error, "ask for the free memory");
}

int card_attribute(int device, enum cudaDeviceAttr which)
{
    int value;
    return cudaDeviceGetAttribute(&value, which, device) == cudaSuccess ? value : -1;
}

enum status card_alloc(uint64_t size_bytes, void **out)
{
    return card_status(cudaMalloc(out, size_bytes), "allocate card memory");
}

void card_free(struct card *card, void *address)
{
    /* This fails only with the whole context, whose memory goes with the process. */
    if (address && !card->hung)
        (void)cudaFree(address);
}

#if CUDART_VERSION >= 13000
#define LOCATION(card, side)                                                                       \
    ((side) == SIDE_HOST                                                                           \
         ? (struct cudaMemLocation){cudaMemLocationTypeHost, 0}                                    \
         : (struct cudaMemLocation){cudaMemLocationTypeDevice, (card)->options.device})
#define PREFETCH_TARGET(card, side) LOCATION(card, side), 0
#else
#define LOCATION(card, side) ((side) == SIDE_HOST ? cudaCpuDeviceId : (card)->options.device)
#define PREFETCH_TARGET(card, side) LOCATION(card, side)
#endif

enum status card_advise_read_mostly(const struct card *card, void *managed, uint64_t size_bytes)
{
    return card_status(
        cudaMemAdvise(managed, size_bytes, cudaMemAdviseSetReadMostly, LOCATION(card, SIDE_CARD)),
        "advise that a table is read mostly");
}

enum status card_prefetch(const struct card *card, void *managed, uint64_t size_bytes,
                          enum side side, cudaStream_t stream)
{
    return card_status(
        cudaMemPrefetchAsync(managed, size_bytes, PREFETCH_TARGET(card, side), stream),
        "prefetch managed memory");
}

enum status card_pin(struct card *card, void *host, uint64_t size_bytes, void **address)
{
    enum status status =
        card_status(cudaHostRegister(host, size_bytes, cudaHostRegisterMapped), "pin host memory");
    if (status != STATUS_OK)
        return status;
    card->pinned_bytes += size_bytes;
    status = card_status(cudaHostGetDevicePointer(address, host, 0), "map pinned memory");
    if (status != STATUS_OK)
        card_unpin(card, host, size_bytes);
    return status;
}

void card_unpin(struct card *card, void *host, uint64_t size_bytes)
{
    if (!card->hung)
        (void)cudaHostUnregister(host);
    card->pinned_bytes -= size_bytes;
}

enum status pinned_new(struct card *card, uint64_t size_bytes, struct pinned *out)
{
    const struct table_allocator *pages = &host_table_allocator;
    void *host, *address;
    enum status status = pages->alloc(pages->context, size_bytes, &host);
    if (status != STATUS_OK)
        return status;
    status = card_pin(card, host, size_bytes, &address);
    if (status == STATUS_OK)
        *out = (struct pinned){host, address, size_bytes};
    else
        pages->free(pages->context, host, size_bytes);
    return status;
}

void pinned_free(struct card *card, struct pinned *pinned)
{
    if (!pinned->host)
        return;
    card_unpin(card, pinned->host, pinned->size_bytes);
    host_table_allocator.free(host_table_allocator.context, pinned->host, pinned->size_bytes);
    *pinned = (struct pinned){0};
}

void card_nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}
