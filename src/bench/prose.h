/* prose.h: made-up paragraphs, each a function of its number. Any thread may call. */
#pragma once

#include "base/bytes.h"

enum {
    PROSE_KEYS = 128, /* of each paragraph, as words:13; no other has any of them */
    PROSE_MAX_BYTES = 8 * PROSE_KEYS,
};

/* Returns its size, and may write over all PROSE_MAX_BYTES. It needs no escaping in JSON. */
size_t prose_write(uint64_t number, char *to);
