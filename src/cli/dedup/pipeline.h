/* pipeline.h: all of a job's shards from input to output, on all cores. */
#pragma once

#include "cli/dedup/seen.h"

/* Adds to `total`. After a failure, which is the first in the order of the input, the shards before
 * it are finished. `job` is for shard_publish(). */
enum status pipeline_run(struct seen *seen, struct shard *shards, size_t n_shards, uint64_t job,
                         struct tally *total);
