/* managed.c: the memory of `--memory managed`. */
#include "gpu/device/managed.h"

#include "base/text.h"

/* Each step has its own deadline: a whole table on a slow bus would pass for a hung card. */
#define FETCH_STEP_BYTES (64 * MiB)

static void free_table(void *context, void *table, uint64_t size_bytes)
{
    struct card *card = context;
    struct visit visit;
    (void)visit_begin(&visit, card->options.device);
    card_free(card, table);
    visit_end(&visit);
    card->managed_bytes -= size_bytes;
    budget_give(&card->budget, size_bytes);
    card->on_room(card->room_context);
}

void managed_init(struct card *card, void (*on_room)(void *context), void *context)
{
    card->managed_tables = (struct table_allocator){.free = free_table, .context = card};
    card->on_room = on_room;
    card->room_context = context;
}

enum status managed_alloc(struct card_queue *queue, uint64_t size_bytes, const _Atomic bool *stop,
                          void **out)
{
    void *memory = NULL;
    uint64_t free_bytes;
    enum status status = card_free_bytes(&free_bytes);
    /* The driver would grant more than the card has free, and using that can hang the card. */
    if (status == STATUS_OK && size_bytes + queue->card->reserve_bytes / 2 > free_bytes)
        return fail_with(STATUS_NO_MEMORY, "the card has %s free", text_size(free_bytes).text);
    if (status == STATUS_OK)
        status = card_status(cudaMallocManaged(&memory, size_bytes, cudaMemAttachGlobal),
                             "allocate managed memory");
    if (status != STATUS_OK)
        return status;
    status = card_advise_read_mostly(queue->card, memory, size_bytes);
    if (status == STATUS_OK)
        status = managed_fetch(queue, memory, size_bytes, SIDE_CARD, stop);
    if (status == STATUS_OK)
        *out = memory;
    else
        card_free(queue->card, memory);
    return status;
}

enum status managed_fetch(struct card_queue *queue, void *memory, uint64_t size_bytes,
                          enum side side, const _Atomic bool *stop)
{
    enum status status = STATUS_OK;
    for (uint64_t at = 0; at < size_bytes && status == STATUS_OK && !*stop;
         at += FETCH_STEP_BYTES) {
        status = card_prefetch(queue->card, (char *)memory + at,
                               min_u64(size_bytes - at, FETCH_STEP_BYTES), side, queue->stream);
        if (status == STATUS_OK)
            status = card_queue_flush(queue);
    }
    return status;
}

bool managed_admit(struct card *card, uint64_t size_bytes)
{
    /* Counted first: card_fail() does the two in the other order, so one sees the other. */
    card->managed_bytes += size_bytes;
    if (!card->failing)
        return true;
    card->managed_bytes -= size_bytes;
    return false;
}
