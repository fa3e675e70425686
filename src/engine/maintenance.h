/* maintenance.h: the thread that does what is on the agenda: expiry, turning and slow freeing. */
#pragma once

#include "engine/access.h"

enum status maintenance_start(struct engine *engine);
void maintenance_stop(struct engine *engine); /* need not have started */
