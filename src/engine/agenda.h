/* agenda.h: the work that waits for the maintenance thread. Any thread, with any lock held. */
#pragma once

#include "engine/access.h"

enum { AGENDA_RETRY_MS = 1000, AGENDA_MAX_NAP_MS = 60000 };

/* These two are for a named entry, with its write lock held. */
void agenda_visit_in(struct entry *entry, int64_t delay_ms); /* of time that really passes */
void agenda_cancel(struct entry *entry);

void agenda_free(struct entry *entry); /* it has no references left */

/* Sleeps no longer than until work is due, the time given (INT64_MAX is never), or a wake. */
void agenda_await(struct engine *engine, int64_t until_unix_ms);
void agenda_wake(struct engine *engine); /* if nobody sleeps, it ends the next sleep */

/* Each takes work that is due, if there is any. `retain` is called while the entry cannot go. */
struct entry *agenda_take_freed(struct engine *engine);
struct entry *agenda_take_visit(struct engine *engine, void (*retain)(struct entry *));
