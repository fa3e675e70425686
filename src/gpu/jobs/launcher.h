/* launcher.h: the one thread that launches lookups, for every connection and filter. */
#pragma once

#include "gpu/jobs/launch.h"

struct launcher;

/* Borrows all three until it is closed. */
enum status launcher_open(struct card *card, const struct slab_pool *pool, struct placer *placer,
                          struct launcher **out);
void launcher_close(struct launcher *launcher); /* ends what was submitted; NULL is fine */

void launcher_submit(struct launcher *launcher, struct gpu_slab *slab); /* any thread */
