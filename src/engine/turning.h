/* turning.h: bringing a named filter's window to the present, and freeing what it forgot. */
#pragma once

#include "engine/access.h"

/* For the maintenance thread, with no lock held. Blocks. */
enum status turning_turn(struct access *access, struct entry *entry);

/* After STATUS_NO_MEMORY, with no lock held: has one window give up its hidden layers. True says to
 * try again. */
bool turning_make_room(struct access *access);

/* The card answers from hidden layers too, and knows nothing of shed ones. This says how far its
 * answers hold. Call it with no lock held. */
enum job_outcome turning_judge(struct entry *entry, enum job_outcome outcome);
