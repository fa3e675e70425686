/* turning.h: bringing a named filter's window to the present, and freeing what it forgot. */
#pragma once

#include "engine/state.h"

/* Call with the write lock held, after the window may have moved. */
void turning_schedule(struct entry *entry);

/* For the upkeep thread, with no lock held. Blocks. */
enum status turning_turn(struct access *access, struct entry *entry);
