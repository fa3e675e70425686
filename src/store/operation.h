/* operation.h: what log commits and snapshots are made of.
 *
 *   type u32 | name bytes u32 | filter id u64 | body bytes u64 | name | body */
#pragma once

#include "store/commit.h"

enum { OPERATION_HEADER_BYTES = 24 };

enum operation_type {
    OPERATION_IMAGE = 1, /* a new filter: name, and pieces as piece_load_image() takes them */
    OPERATION_ADOPT,     /* a new filter: name, and struct adopt_body */
    OPERATION_EFFECTS,
    OPERATION_DROP,
    OPERATION_RENAME, /* name */
    OPERATION_EXPIRY, /* struct expiry_body */
    OPERATION_FLUSH,
    /* Only in snapshots: */
    OPERATION_HEAD,     /* struct snapshot_head */
    OPERATION_INCLUDES, /* position u64: the filter already has all effects before it */
    OPERATION_END,      /* position u64: the log was synced this far */
    OPERATION_LOST,     /* a filter that damage took: name */
};

struct adopt_body {
    uint64_t file_number, checksum;
};

struct expiry_body {
    int64_t at_unix_ms;
    int64_t left_ms; /* when it was written; format version 1 lacks it */
};

struct snapshot_head {
    uint64_t directory_id;
    uint64_t first_segment, first_segment_position;
    uint64_t position; /* at which the filters were listed */
    int64_t unix_ms;
};

struct operation {
    uint32_t type;
    uint64_t id;
    struct bytes name, body;
};

static inline bool operation_frees_filters(const struct operation *operation)
{
    return operation->type == OPERATION_DROP || operation->type == OPERATION_FLUSH;
}

#define OPERATION_BODY(value) ((struct bytes){(const char *)&(value), sizeof(value)})

/* Appends all of it or nothing. */
enum status operation_append(struct buffer *out, struct operation operation);

/* Makes the operation that starts at `mark` reach to the end of `out`. */
void operation_extend_body(struct buffer *out, size_t mark);

/* Whether these OPERATION_HEADER_BYTES could open an operation of at most `max_bytes`. */
bool operation_may_start(const char *header, uint64_t max_bytes);

/* Takes the first operation off `bytes`. */
enum status operation_take(struct bytes *bytes, struct operation *out);

/* Copies a body that must be `size` bytes long. */
enum status operation_read_body(const struct operation *operation, void *out, size_t size);

/* One of format version 1 is taken to have been written at `since_unix_ms`. */
enum status operation_read_expiry(const struct operation *operation, int64_t since_unix_ms,
                                  struct expiry_body *out);
