/* backups.h: backing the stage's server up, again and again, while its load is timed. */
#pragma once

#include "bench/stage.h"

/* Blocks for `duration_ns` and to the end of the last backup, whose rest is not counted. */
enum status backups_run(struct stage *stage, uint64_t duration_ns, double *bytes_per_s);
