/* card_table.c: a table's memory on the card, or the card's way to the host's. */
#include "gpu/copy/card_table.h"

#include "base/bitmap.h"
#include "base/log.h"
#include "base/text.h"

static uint64_t dirty_bytes(const struct card_table *table)
{
    return round_up(bitmap_bytes(table->sieve.n_lines), LINE_BYTES);
}

static enum status allocate_copy(struct card_table *table, struct card_queue *queue,
                                 const _Atomic bool *stop, bool *fell_back, void **address)
{
    uint64_t size_bytes = table->sieve.size_bytes;
    enum status status = budget_take(&queue->card->budget, size_bytes);
    if (status != STATUS_OK)
        return status;
    if (table->managed)
        status = managed_alloc(queue, size_bytes, stop, address);
    if (status != STATUS_OK && !queue->card->hung) {
        if (!*fell_back)
            log_warning("a table of %s is mirrored until it can have managed memory: %s",
                        text_size(size_bytes).text, status_message());
        *fell_back = true;
        table->managed = false;
    }
    if (!table->managed)
        status = card_alloc(size_bytes, address);
    if (status != STATUS_OK)
        budget_give(&queue->card->budget, size_bytes);
    return status;
}

enum status card_table_allocate(struct card_table *table, struct card_queue *queue,
                                const _Atomic bool *stop, bool *fell_back)
{
    void *address = table->layer.table, *words = table->dirty.words;
    enum status status = STATUS_OK;
    if (!words && table->home != HOME_PINNED)
        status =
            host_table_allocator.alloc(host_table_allocator.context, dirty_bytes(table), &words);
    if (status != STATUS_OK)
        return status;
    table->dirty.words = words;
    switch (table->home) {
    case HOME_COPY:
        status = allocate_copy(table, queue, stop, fell_back, &address);
        break;
    case HOME_MANAGED: /* the host's address is the card's */
        break;
    case HOME_PINNED: /* the system may refuse for reasons of its own */
        if (card_pin(queue->card, table->layer.table, table->layer.size_bytes, &address) !=
            STATUS_OK)
            status = STATUS_NO_MEMORY;
        break;
    }
    if (status == STATUS_OK)
        table->address = address;
    return status;
}

void card_table_free(const struct card_table *table, struct card *card)
{
    if (table->dirty.words)
        host_table_allocator.free(host_table_allocator.context, table->dirty.words,
                                  dirty_bytes(table));
    if (table->address && table->home == HOME_PINNED)
        card_unpin(card, table->layer.table, table->layer.size_bytes);
    if (table->address && table->home == HOME_COPY) {
        card_free(card, table->address);
        budget_give(&card->budget, table->sieve.size_bytes);
    }
}
