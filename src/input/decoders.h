/* decoders.h: the encodings that are undone as their bytes arrive: gzip, zstd, UTF-16 and UTF-32.
 */
#pragma once

#include "input/stream.h"

/* Each pushes a stream if `head`, the start of *top, has such an encoding's mark. */
enum status decoders_push_decompressor(struct stream **top, struct bytes head);
enum status decoders_push_unicode(struct stream **top, struct bytes head);
