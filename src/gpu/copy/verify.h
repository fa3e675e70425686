/* verify.h: checking a newly placed filter against the host, before the card serves it. */
#pragma once

#include "gpu/copy/card_copy.h"

/* For the placer, without the lock. Sends the list, and holds new tables to the host's answers.
 * STATUS_BUSY if the copy is not current, or writes got in the way. */
enum status verify_copy(struct card_copy *copy, struct card_queue *queue);
