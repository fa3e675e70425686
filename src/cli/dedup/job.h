/* job.h: what the parts of `filterd dedup` share. docs/dedup.md says what they do together. */
#pragma once

#include "base/thread.h"
#include "cli/remote.h"
#include "engine/engine.h"

enum unit { UNIT_PARAGRAPH, UNIT_DOCUMENT };

struct dedup_settings {
    const char *directory, *filter_path, *name, *field;
    bool is_read_only, annotates, allows_copies;
    uint32_t ngram, n_threads;
    double max_seen_share;
    enum unit unit;
    struct filter_spec spec; /* for a filter that is yet to be made */
    enum engine_choice engine;
    struct remote_settings remote;
};

/* One input, and its output. */
struct shard {
    const char *path, *name; /* the name is the path's last part */
    uint64_t identity;       /* by which a filter knows it: the name, with links followed */
    uint64_t head;           /* a hash of its first bytes, unpacked */
    uint64_t stamp;          /* disk_stamp() before it was read */
    uint64_t stored_bytes, text_bytes; /* the second is a guess */

    /* Of the batches that were judged so far: see history.h. */
    uint64_t n_batches, n_texts, chain, mark;
    uint64_t content, recent, opening; /* hashes: of all bytes; of the last, and first, few texts */
    bool is_new;
};

/* A record is what gets one verdict: a paragraph, or the whole text. */
struct document {
    uint32_t line_start, line_end, text_end, closing_brace; /* in the batch's lines */
    uint32_t first_record, end_record;
    uint64_t hash; /* of the text */
};

struct tally {
    uint64_t n_lines, n_documents, n_dropped, n_records, n_removed, text_bytes, removed_bytes;
};

/* A run of whole lines on its way from input to output. One thread has it at a time. */
struct batch {
    struct bytes lines; /* with a line feed and JSON_PADDING_BYTES to spare */
    uint64_t hash;      /* of those */
    struct buffer documents;
    struct buffer text, text_offsets;   /* the records; a uint32 for each, and one more */
    struct buffer digests, key_offsets; /* likewise their keys, if they are cut here */
    struct buffer raw_starts;           /* a uint32 for each record: its place in `lines` */
    struct buffer receipts, counts, marks;
    struct buffer kept; /* the verdicts, as a bitmap */
    struct buffer output, packed;
    struct tally tally;
    struct batch *next; /* among the spares */
};

static inline uint32_t u32_at(const struct buffer *numbers, size_t index)
{
    return load_u32(numbers->data + index * sizeof(uint32_t));
}

/* Drops what it held. NULL without memory. */
static inline void *refill(struct buffer *buffer, size_t size)
{
    buffer->size = 0;
    return buffer_extend(buffer, size);
}
