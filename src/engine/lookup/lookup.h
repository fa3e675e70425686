/* lookup.h: what a request asks of which filter, and the forms that its answers take. */
#pragma once

#include "engine/engine.h"
#include "engine/lookup/bases.h"

enum lookup_output {
    LOOKUP_BITS,        /* one for each key */
    LOOKUP_GROUP_HITS,  /* a uint32 for each group */
    LOOKUP_BASE_COUNTS, /* two uint32 for each record of bases: its hits and its keys */
};

struct lookup {
    struct entry *entry;
    struct key_format format;
    size_t n_keys; /* here and in tickets, a byte of JOB_BASES counts as a key */
    enum job_input input;
    bool arrives_as_words; /* the keys' bytes are that input already */
    bool is_pinned; /* and the card reads them in place. Such a lookup has the batcher to itself */
    enum lookup_output output;
    struct base_feed *feed; /* the caller's, for JOB_BASES */
    /* Of a caller that keeps the entry and waits for the answers. NULL is for one that never waits,
     * and adds keys under quick_begin(). A batcher serves only one kind. */
    struct access *waiter;
};

/* Checks the keys against the filter's format. Borrows `entry`. *out asks for bits. */
enum status lookup_prepare(struct entry *entry, const struct keys *keys, struct lookup *out);

/* The same for records. Unless *out is for JOB_BASES, the caller cuts them into digests, and
 * out->n_keys is only an estimate. */
enum status lookup_prepare_records(struct entry *entry, const struct keys *records,
                                   struct lookup *out);

/* In a slab. */
static inline size_t lookup_key_bytes(const struct lookup *lookup)
{
    return lookup->input == JOB_BASES ? 1 : sizeof(uint64_t);
}

/* For a run of a lookup's keys. */
struct answers {
    const uint8_t *bitmap; /* or rows, for bases. NULL if the table went with a GPU fault */
    size_t first_bit, n_keys;
};

/* Puts the run that starts at `first_key` into its lookup's `result`, in which counts must start at
 * 0. Runs may come in any order. */
void answers_store(struct answers answers, size_t first_key, enum lookup_output output,
                   struct groups groups, void *result);
