/* pinning.h: a caller's host memory, which kernels can read once it is pinned. Any thread. */
#pragma once

#include "gpu/gpu.h"

/* Whole pages. False leaves them as they were. Unpinning may wait for the card's queued work. */
bool pinning_begin(struct gpu *gpu, void *memory, size_t size_bytes);
void pinning_end(struct gpu *gpu, void *memory, size_t size_bytes);

/* Where the card can read all of `memory`, whoever pinned it; NULL if it cannot. */
const char *pinning_find(struct gpu *gpu, struct bytes memory);
