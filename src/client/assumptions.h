/* assumptions.h: the key format that a client's caller assumes of each filter, by name. */
#pragma once

#include "base/status.h"

/* Zeros are an empty set. */
struct assumptions {
    void *tree;
};

/* Copies both strings. A NULL format forgets the name. A failure changes nothing. */
enum status assumptions_set(struct assumptions *assumptions, const char *filter,
                            const char *key_format);

/* NULL if there is none. Borrowed until the next change. */
const char *assumptions_find(const struct assumptions *assumptions, const char *filter);

void assumptions_free(struct assumptions *assumptions);
