/* managed.h: the pages of one managed allocation. Any thread may call. */
#pragma once

#include "runtime.h"

enum page_side { ON_HOST = 1, ON_CARD = 2 };

struct pages {
    struct pages *next;
    char *host, *card; /* the address that the program knows, and the same bytes unprotected */
    size_t size;
    _Atomic bool read_mostly;
    _Atomic uint8_t sides[];
};

struct pages *pages_new(size_t size); /* on neither side */
void pages_free(struct pages *pages);
void pages_prefetch(struct pages *pages, size_t offset, size_t size, enum page_side side);

/* A kernel's access, which faults on each page that the card lacks. NULL is fine. */
void pages_touch(struct pages *pages, size_t offset, size_t size);
