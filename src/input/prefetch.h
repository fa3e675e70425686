/* prefetch.h: a thread that reads a file ahead, so that a decompressor does not copy its input. */
#pragma once

#include "input/stream.h"

/* Replaces *top, if it is a regular file of some size, by a stream that owns it. That one can only
 * be looked ahead in, by prefetch_look_ahead(). */
enum status prefetch_wrap(struct stream **top);

/* As stream_look_ahead(), for any stream. A wrapped one fails if it has bytes left ahead. */
enum status prefetch_look_ahead(struct stream *stream, int wait_ms);
