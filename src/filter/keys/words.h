/* words.h: cutting text into words, by the rule in docs/file-format.md. Pure functions. */
#pragma once

#include "base/bytes.h"

/* Takes words off the front of `text`, fewer than `room` only if that empties it. A word's code is
 * its bytes, padded with zeros, or their XXH3-64 if there are more than 8. */
size_t words_take(struct bytes *text, uint64_t *codes, size_t room);
