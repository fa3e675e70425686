/* prose.h: made-up paragraphs, each a function of its number. Any thread may call. */
#pragma once

#include "filter/keys/keys.h"

#define PROSE_KEY_TYPE "words:13"
#define PROSE_FORMAT ((struct key_format){KEY_WORDS, .span = 13})

enum {
    PROSE_KEYS = 128, /* of each paragraph; no other has any of them */
    PROSE_MAX_BYTES = 8 * PROSE_KEYS,
};

/* Returns its size, and may write over all PROSE_MAX_BYTES. It needs no escaping in JSON. */
size_t prose_write(uint64_t number, char *to);

void prose_cut(struct bytes paragraph, uint64_t digests[PROSE_KEYS]);
