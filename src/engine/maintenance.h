/* maintenance.h: the thread that expires filters, turns windows, and does slow freeing. It sleeps
 * until there is something to do. Any thread may call, with any lock held. */
#pragma once

#include "engine/state.h"

/* Work may be given from here on, but none is done before maintenance_start(). */
enum status maintenance_new(struct engine *engine, struct maintenance **out);
enum status maintenance_start(struct maintenance *maintenance);
void maintenance_stop(struct maintenance *maintenance); /* need not have started */
void maintenance_close(
    struct maintenance *maintenance); /* frees the entries still waiting, and itself */

/* These two are for a named entry, with its write lock held. */
void maintenance_visit_in(struct entry *entry, int64_t delay_ms); /* of time that really passes */
void maintenance_cancel(struct entry *entry);

void maintenance_free(struct entry *entry); /* it has no references left */
void maintenance_look_at_restores(struct maintenance *maintenance);
