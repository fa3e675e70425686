/* settle.h: the CPU's share of a job: all of it, what a sieve passed, or nothing. */
#pragma once

#include "engine/access.h"

/* Makes the job's bits final, whatever its outcome but JOB_LOST. Returns how many keys it has. */
size_t settle_job(struct access *access, struct entry *entry, const struct gpu_slab *slab,
                  const struct gpu_job *job);
