/* records.h: from a record, a paragraph or a read, to the digests of its keys. Pure functions.
 *
 * Each takes a format for which key_format_has_records() holds. Any bytes are a record. Its keys
 * come in order, and one that occurs twice comes twice. */
#pragma once

#include "base/buffer.h"
#include "filter/keys/keys.h"

/* A record with fewer words than the span is one key, or none if it has fewer than these. */
enum { RECORD_MIN_WORDS = 5 };

/* No record of this size has more keys. English has a quarter as many. */
static inline size_t record_max_keys(size_t size_bytes)
{
    return size_bytes;
}

/* `digests` has room for record_max_keys(). Returns how many keys there are. */
size_t record_digests(struct key_format format, struct bytes record, uint64_t *digests);

/* Appends the digests. `out` grows by the keys that there are, not by their bound. */
enum status record_append_digests(struct key_format format, struct bytes record,
                                  struct buffer *out);

/* Borrows the record, and needs no freeing. */
struct record_cut {
    struct key_format format;
    struct bytes rest;
    size_t n_units;                /* words so far */
    uint64_t rolled;               /* over the last `span` of them */
    uint64_t recent[KEY_MAX_SPAN]; /* their hashes */
};

void record_cut_start(struct record_cut *cut, struct key_format format, struct bytes record);

/* The next keys, for a record that is taken in pieces. Returns fewer than `room` only at the end.
 * It may write over all the room. Time goes by the bytes passed, which one long word or run of
 * spaces can make many. */
size_t record_cut_next(struct record_cut *cut, uint64_t *digests, size_t room);
