/* card_table.h: one layer's table as the card sees it. Part of a card copy. */
#pragma once

#include "filter/sieve.h"
#include "gpu/device/managed.h"

enum table_home { HOME_COPY, HOME_MANAGED, HOME_PINNED };

struct card_table {
    struct layer layer;
    struct sieve sieve; /* with a fold of 0, the size of the whole layer */
    enum table_home home;
    bool managed;         /* `address` is managed memory, or is meant to be */
    bool verified;        /* verify.c's */
    char *address;        /* NULL until card_copy_allocate() */
    struct layer vacated; /* during a move, with the table that the layer had */

    /* dirty_lines.c's. A pinned table needs none. */
    struct dirty_bitmap {
        uint64_t *words;     /* a bit for each of the card's lines */
        uint64_t n_unlisted; /* dirty lines that found no room in the list */
        bool tracked;        /* if not, every line counts as dirty, so writers do not bother */
        bool upload_all;     /* the same, for the upload in progress */
    } dirty;
};
