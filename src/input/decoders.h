/* decoders.h: the encodings that are undone as their bytes arrive: gzip, zstd, UTF-16 and -32. */
#pragma once

#include "input/stream.h"

/* Pushes a stream if `head`, the start of *top, has such an encoding's mark. */
enum status decoders_push(struct stream **top, struct bytes head);
