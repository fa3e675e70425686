/* copies.h: how many further copies each tag of a cuckoo layer stands for.
 *
 * A hash table for each run of 4,096 buckets, so that no resize and no piece of a snapshot is
 * large. A tag is named by the lower of its two buckets, which a move does not change. */
#pragma once

#include "base/buffer.h"

struct copy_count {
    uint64_t bucket;
    uint32_t tag;
    uint64_t n_further;
};

enum { COPY_COUNT_BYTES = 20 }; /* stored: the three fields in order */

/* Start with the first two fields set and the rest zero. */
struct copies {
    struct budget *budget;
    uint64_t n_buckets;
    struct copies_shard *shards; /* NULL until there is a count */
    uint64_t size_bytes;
};

uint64_t copies_get(const struct copies *copies, uint64_t bucket, uint32_t tag);

/* Fails only when it gives a count to a tag that had none, and then changes nothing. */
enum status copies_set(struct copies *copies, struct copy_count count);
void copies_free(struct copies *copies);

/* Appends the stored counts of the next shard that has any; false if there is none. */
bool copies_next_piece(const struct copies *copies, uint64_t *cursor, struct buffer *out);

static inline void copy_count_store(char *to, struct copy_count count)
{
    store_u64(to, count.bucket);
    store_u32(to + 8, count.tag);
    store_u64(to + 12, count.n_further);
}

/* Checks and sets stored counts. */
enum status copies_load(struct copies *copies, struct bytes stored);
