/* managed.h: managed memory, and the count of tables that live in it. Any thread may call. */
#pragma once

#include "gpu/device/card_queue.h"

/* `on_room` is called when an admitted table has been freed. */
void managed_init(struct card *card, void (*on_room)(void *context), void *context);

/* These two block, and stop early if `stop` is set. New memory is read-mostly, has all its pages on
 * the card and none on the host, and is for card_free(). */
enum status managed_alloc(struct card_queue *queue, uint64_t size_bytes, const _Atomic bool *stop,
                          void **out);
enum status managed_fetch(struct card_queue *queue, void *memory, uint64_t size_bytes,
                          enum side side, const _Atomic bool *stop);

/* Counts memory that is about to be a filter's only table, and whose charge to the card's budget
 * `managed_tables` will give back. False once the card has failed. */
bool managed_admit(struct card *card, uint64_t size_bytes);
