/* ranges.h: the files that Pwned Passwords comes in, each named for its hashes' first digits. */
#pragma once

#include "input/stream.h"

enum { RANGE_DIGITS = 5, N_RANGES = 1 << 4 * RANGE_DIGITS };

/* Whether the last part of `path` is five hex digits, with any extension. */
bool range_from_name(const char *path, uint32_t *range);

/* `seen` has a bit for each range. */
enum status ranges_check_all(const uint8_t *seen);

/* Pushes a stream whose members are the directory's ranges, in order. None may be missing. */
enum status ranges_push_directory(struct stream **top, const char *path, int stop_fd);
