/* merge.h: the union of Bloom filters of one shape, into one that is in use. Any thread. */
#pragma once

#include "engine/engine.h"

/* Blocks. Checks every source before it changes anything. Lookups and adds go on meanwhile, and
 * none is lost. *error_rate is the estimate for `name` afterwards. */
enum status engine_merge(struct access *access, struct bytes name, const struct bytes *sources,
                         size_t n_sources, double *error_rate);
