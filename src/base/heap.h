/* heap.h: memory for the parts of filters, which goes back to the system when it is freed.
 *
 * malloc() keeps what is freed, and cannot say how much of that is resident, so a limit on the
 * bytes in use would not bound the process. Any thread may call. */
#pragma once

#include "base/bytes.h"

#define HEAP_MAX_BYTES (2 * MiB)

/* Zeroed; NULL without memory. Aligned to 8 bytes, and to 64 if the size is a multiple of that. */
void *heap_alloc(size_t size_bytes);
void heap_free(void *memory, size_t size_bytes); /* the size that was asked for; NULL is fine */

/* Pages held beyond the bytes asked for: rounding, and gaps between the objects that live on.
 * Up to 2 MiB is left out while there are gaps, so that at the limit one object can replace
 * another. */
uint64_t heap_waste_bytes(void);
