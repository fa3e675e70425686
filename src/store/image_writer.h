/* image_writer.h: the pieces of one filter, in order, while writes to it may go on. */
#pragma once

#include <stdatomic.h>

#include "base/rwlock.h"
#include "store/piece_file.h"

struct image_writer {
    const struct filter *filter;
    struct rwlock *lock;          /* NULL if nothing changes the filter */
    const atomic_bool *abandoned; /* may be NULL; once set, the next piece fails */
    const atomic_bool *dropped;   /* likewise, but under the lock, and with STATUS_NOT_FOUND */
};

/* Appends the whole image. */
enum status image_writer_append(const struct image_writer *image, struct buffer *out);

/* Writes and publishes a filter file. Its checksum and size are left in `writer`, closed. */
enum status image_writer_save(const struct image_writer *image, const char *path, mode_t mode,
                              struct piece_writer *writer);
