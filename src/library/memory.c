/* memory.c: the public API's memory for keys. Its first page says how to free it. */
#include "base/heap.h"
#include "engine/info.h"
#include "gpu/pinning.h"
#include "library/handles.h"

enum { HEAD_BYTES = 4096 };

struct head {
    struct filterd_engine *pinned_by; /* or NULL */
    size_t size_bytes;
};

enum filterd_status filterd_pinned_alloc(struct filterd_engine *engine, size_t size_bytes,
                                         void **out)
{
    if (size_bytes > PTRDIFF_MAX)
        return public_status(fail_no_memory());
    size_bytes = max_u64(HEAD_BYTES + size_bytes, HEAP_MAX_BYTES); /* for pages of its own */
    void *head;
    enum status status = host_table_allocator.alloc(NULL, size_bytes, &head);
    if (status != STATUS_OK)
        return public_status(status);
    struct gpu *gpu = handles_are_inherited(engine) ? NULL : engine_gpu(engine->engine);
    bool is_pinned = gpu && pinning_begin(gpu, head, size_bytes);
    *(struct head *)head = (struct head){is_pinned ? engine : NULL, size_bytes};
    *out = (char *)head + HEAD_BYTES;
    return FILTERD_OK;
}

void filterd_pinned_free(void *memory)
{
    if (!memory)
        return;
    struct head *head = (void *)((char *)memory - HEAD_BYTES);
    if (head->pinned_by && !handles_are_inherited(head->pinned_by))
        pinning_end(engine_gpu(head->pinned_by->engine), head, head->size_bytes);
    host_table_allocator.free(NULL, head, head->size_bytes);
}
