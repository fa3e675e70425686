/* maintenance.h: the thread that expires filters, turns windows, and does slow freeing. It sleeps
 * until there is something to do. Any thread may call, with any lock held. */
#pragma once

#include "engine/state.h"

/* Work may be given from here on, but none is done before upkeep_start(). */
enum status upkeep_new(struct engine *engine, struct upkeep **out);
enum status upkeep_start(struct upkeep *upkeep);
void upkeep_stop(struct upkeep *upkeep);  /* need not have started */
void upkeep_close(struct upkeep *upkeep); /* frees the entries still waiting, and itself */

/* These two are for a named entry, with its write lock held. */
void upkeep_visit_in(struct entry *entry, int64_t delay_ms); /* of time that really passes */
void upkeep_cancel(struct entry *entry);

void upkeep_free(struct entry *entry); /* it has no references left */
void upkeep_look_at_restores(struct upkeep *upkeep);
