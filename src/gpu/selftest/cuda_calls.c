/* cuda_calls.c: describing devices, and running the self-test's arithmetic on one. */
#include "base/clock.h"
#include "base/text.h"
#include "gpu/device/managed.h"
#include "gpu/selftest/run.h"

static const char *yes_no(int value)
{
    return value < 0 ? "unknown" : value ? "yes" : "no";
}

static const char *compute_mode_name(int mode)
{
    static const char *const names[] = {"default", "exclusive", "prohibited", "exclusive process"};
    return mode >= 0 && (size_t)mode < COUNT_OF(names) ? names[mode] : "unknown";
}

/* 32-bit float units. The runtime does not say, so this follows the programming guide. */
static int cores_per_sm(const struct cudaDeviceProp *device)
{
    return device->major < 8 || (device->major == 8 && device->minor == 0) ? 64 : 128;
}

static void describe_device(struct buffer *report, int index, const struct cudaDeviceProp *device)
{
    buffer_printf(report, "device %d: %s\n", index, device->name);
    buffer_printf(report, "  compute capability  %d.%d\n", device->major, device->minor);
    buffer_printf(report, "  SMs                 %d\n", device->multiProcessorCount);
    buffer_printf(report, "  cores               %d\n",
                  device->multiProcessorCount * cores_per_sm(device));
    buffer_printf(report, "  clock               %d MHz\n",
                  card_attribute(index, cudaDevAttrClockRate) / 1000);
    buffer_printf(report, "  memory              %s, with %s of L2 cache\n",
                  text_size(device->totalGlobalMem).text,
                  text_size((uint64_t)device->l2CacheSize).text);
    buffer_printf(report, "  compute mode        %s\n",
                  compute_mode_name(card_attribute(index, cudaDevAttrComputeMode)));
    buffer_printf(report, "  block limits        %d threads, %d x %d x %d, %s shared\n",
                  device->maxThreadsPerBlock, device->maxThreadsDim[0], device->maxThreadsDim[1],
                  device->maxThreadsDim[2], text_size(device->sharedMemPerBlock).text);
    buffer_printf(report, "  grid limits         %d x %d x %d\n", device->maxGridSize[0],
                  device->maxGridSize[1], device->maxGridSize[2]);
    buffer_printf(report, "  unified addressing  %s\n", yes_no(device->unifiedAddressing));
    buffer_printf(report, "  managed memory      %s; shared with a running host: %s\n",
                  yes_no(device->managedMemory),
                  yes_no(card_attribute(index, cudaDevAttrConcurrentManagedAccess)));
}

int selftest_describe_devices(struct buffer *report)
{
    int n_devices = 0, driver = 0;
    if (cudaGetDeviceCount(&n_devices) != cudaSuccess)
        return 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess)
        buffer_printf(report, "driver: CUDA %d.%d; runtime: CUDA %d.%d\n", driver / 1000,
                      driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    for (int i = 0; i < n_devices; i++) {
        struct cudaDeviceProp device;
        if (card_status(cudaGetDeviceProperties(&device, i), "describe it") == STATUS_OK)
            describe_device(report, i, &device);
        else
            buffer_printf(report, "device %d: %s\n", i, status_message());
    }
    return n_devices;
}

static cudaError_t run_kernel(const struct problem *problem, void *a, void *b, void *result,
                              cudaStream_t stream)
{
    uint64_t n = (uint64_t)problem->n_rows * problem->n_columns;
    switch (problem->operation) {
    case ADD_FLOATS:
        return kernel_add_floats(a, b, result, n, stream);
    case ADD_INTEGERS:
        return kernel_add_integers(a, b, result, n, stream);
    case ADD_MATRICES:
        return kernel_add_matrices(a, b, result, problem->n_rows, problem->n_columns, stream);
    default:
        return kernel_multiply_matrices(a, b, result, problem->n_rows, problem->n_inner,
                                        problem->n_columns, stream);
    }
}

static enum status solve_in(struct card_queue *queue, const struct problem *problem, char *a,
                            void *result, uint64_t *elapsed_ns)
{
    char *b = a + problem->a_bytes, *out = b + problem->b_bytes;
    enum status status = card_queue_copy(queue, a, problem->a, problem->a_bytes);
    if (status == STATUS_OK)
        status = card_queue_copy(queue, b, problem->b, problem->b_bytes);
    /* The first run loads the kernel. */
    for (int run = 0; run < 2 && status == STATUS_OK; run++) {
        uint64_t start_ns = clock_monotonic_ns();
        status = card_status(run_kernel(problem, a, b, out, queue->stream), "launch a kernel");
        if (status == STATUS_OK)
            status = card_queue_flush(queue);
        *elapsed_ns = clock_monotonic_ns() - start_ns;
    }
    return status == STATUS_OK ? card_queue_copy(queue, result, out, problem->result_bytes)
                               : status;
}

enum status selftest_solve(struct gpu *gpu, const struct problem *problem, void *result,
                           uint64_t *elapsed_ns)
{
    static const _Atomic bool never;
    struct card *card = gpu_card(gpu);
    struct card_queue queue;
    enum status status = card_select(card);
    if (status == STATUS_OK)
        status = card_queue_open(&queue, card);
    if (status != STATUS_OK)
        return status;

    /* All three arrays, back to back, in one of these. */
    struct pinned pinned = {0};
    void *memory = NULL;
    uint64_t size_bytes = problem->a_bytes + problem->b_bytes + problem->result_bytes;
    if (card->options.memory == GPU_MEMORY_PINNED)
        status = pinned_new(card, size_bytes, &pinned);
    else if (card->options.memory == GPU_MEMORY_MANAGED)
        status = managed_alloc(&queue, size_bytes, &never, &memory);
    else
        status = card_alloc(size_bytes, &memory);
    if (status == STATUS_OK)
        status = solve_in(&queue, problem, memory ? memory : pinned.address, result, elapsed_ns);
    if (status != STATUS_OK)
        card_queue_quiesce(&queue);
    pinned_free(card, &pinned);
    card_free(card, memory);
    card_queue_close(&queue);
    return status;
}
