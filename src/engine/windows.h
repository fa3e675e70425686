/* windows.h: when each window must next turn, and which have hidden layers. Any thread may call. */
#pragma once

#include "engine/access.h"

/* Call with the write lock held, after the window may have moved or the entry was dropped. */
void windows_schedule(struct entry *entry);
void windows_note_turned(struct entry *entry); /* before that, if its visit is spent */

/* A new reference to one that has hidden layers, with the caller inside its gate; or NULL. */
struct entry *windows_enter_hiding(struct engine *engine);
