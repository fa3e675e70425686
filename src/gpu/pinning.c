/* pinning.c: the driver keeps the list of what is pinned, so a framework's memory counts too. */
#include "gpu/pinning.h"

#include "gpu/device/card.h"

/* cuMemGetAddressRange, which the runtime lacks. */
static int (*get_range)(uintptr_t *start, size_t *size_bytes, uintptr_t address);

static void find_call(void)
{
    (void)visit_find_call("cuMemGetAddressRange", &get_range);
}

bool pinning_begin(struct gpu *gpu, void *memory, size_t size_bytes)
{
    struct visit visit;
    bool is_pinned = visit_begin(&visit, gpu_card(gpu)->options.device) == STATUS_OK &&
                     card_pin(gpu_card(gpu), memory, size_bytes, &(void *){NULL}) == STATUS_OK;
    visit_end(&visit);
    return is_pinned;
}

void pinning_end(struct gpu *gpu, void *memory, size_t size_bytes)
{
    struct visit visit;
    (void)visit_begin(&visit, gpu_card(gpu)->options.device);
    card_unpin(gpu_card(gpu), memory, size_bytes);
    visit_end(&visit);
}

/* A kernel that met a page which is not pinned would kill the context, so the ends are no proof. */
const char *pinning_find(struct gpu *gpu, struct bytes memory)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_call);
    struct cudaPointerAttributes found;
    struct visit visit;
    uintptr_t start;
    size_t size_bytes;
    bool is_pinned = visit_begin(&visit, gpu_card(gpu)->options.device) == STATUS_OK &&
                     cudaPointerGetAttributes(&found, memory.data) == cudaSuccess &&
                     found.type == cudaMemoryTypeHost && get_range &&
                     get_range(&start, &size_bytes, (uintptr_t)found.devicePointer) == 0 &&
                     (uintptr_t)found.devicePointer - start + memory.size <= size_bytes;
    visit_end(&visit);
    return is_pinned ? found.devicePointer : NULL;
}
