/* static.h: the parts of the static layout, for its row in static.c. See layout.h. */
#pragma once

#include "filter/layout.h"
#include "filter/static/probe.h"

void static_query(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed);
enum status static_build(struct layer *layer, const struct digest_source *source);
