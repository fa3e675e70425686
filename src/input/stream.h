/* stream.h: the bytes of one input, decompressed if it is gzip or zstd. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

struct stream;

/* "-" is standard input. A wait for input fails once `stop_fd` is readable. */
enum status stream_open(const char *path, int stop_fd, struct stream **out);
void stream_close(struct stream *stream); /* NULL is fine */

/* Gives what there is, up to `room_bytes`, which may be nothing. Waits for the input only if
 * `may_wait`. Messages leave the file's name to the caller. */
enum status stream_read(struct stream *stream, bool may_wait, char *to, size_t room_bytes,
                        size_t *size_bytes);

bool stream_is_compressed(const struct stream *stream);
bool stream_has_ended(const struct stream *stream);
uint64_t stream_stored_bytes(const struct stream *stream); /* read so far */
