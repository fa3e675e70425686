/* kmers.h: the keys of `kmers:K`, behind records.h. */
#pragma once

#include "filter/keys/records.h"

size_t kmers_next(struct record_cut *cut, uint64_t *digests, size_t room);
