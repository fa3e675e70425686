/* placer.h: the thread that shares out the card's memory and brings copies to life.
 *
 * Any thread may call, with a filter's lock or without, except where it says that it blocks. */
#pragma once

#include "gpu/copy/tenant.h"

struct placer;

enum status placer_open(struct card *card, struct placer **out);
void placer_close(struct placer *placer); /* once every tenant's tables are freed; NULL is fine */

void placer_enlist(struct placer *placer, struct tenant *tenant); /* again at each reshaping */
void placer_wake(struct placer *placer); /* for a tenant's other signals, or a fault */

/* These block. The first has the tenant catch up, in a round that starts after the call. */
void placer_settle(struct placer *placer, struct tenant *tenant);
void placer_delist(struct placer *placer, struct tenant *tenant);
