/* agenda.h: the work that waits for the maintenance thread. Any thread, with any lock held. */
#pragma once

#include "engine/access.h"

enum { AGENDA_RETRY_MS = 1000, AGENDA_MAX_NAP_MS = 60000 };

/* These two are for a named entry, with its write lock held. */
void agenda_visit_in(struct entry *entry, int64_t delay_ms); /* of time that really passes */
void agenda_cancel(struct entry *entry);

void agenda_free(struct entry *entry); /* it has no references left */
void agenda_look_at_restores(struct engine *engine, int64_t at_unix_ms);

bool agenda_await(struct engine *engine); /* sleeps until work is due; false after agenda_stop() */
void agenda_stop(struct engine *engine);

/* Each takes work that is due, if there is any. `retain` is called while the entry cannot go. */
struct entry *agenda_take_freed(struct engine *engine);
struct entry *agenda_take_visit(struct engine *engine, void (*retain)(struct entry *));
bool agenda_take_restores(struct engine *engine);
