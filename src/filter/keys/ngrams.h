/* ngrams.h: the keys of `words:N`, behind records.h. */
#pragma once

#include "filter/keys/records.h"

size_t ngrams_next(struct record_cut *cut, uint64_t *digests, size_t room);
