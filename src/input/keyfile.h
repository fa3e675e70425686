/* keyfile.h: the keys of any number of key files, as batches of digests in input order.
 *
 * Threads of its own read, parse and hash ahead. One thread makes all the calls below. A file that
 * could be misread fails, with a message that names the option to settle it. */
#pragma once

#include <sys/stat.h>

#include "base/text.h"
#include "filter/keys/keys.h"

struct key_batch;

enum file_format { FORMAT_LINES, FORMAT_CSV, FORMAT_JSONL, FORMAT_HIBP, FORMAT_FASTA, N_FORMATS };

/* What spaces around a text key mean. */
enum trimming { SPACES_STOP, SPACES_TRIMMED, SPACES_KEPT };

struct keyfile_options {
    const char *const *paths; /* "-" is standard input, and so is an empty list */
    size_t n_paths;
    struct key_format format;
    bool type_is_given, type_is_stored; /* by the user; by a filter that exists */

    enum file_format file_format;
    bool file_format_is_given; /* so that a file is not doubted for looking like another */
    enum trimming trimming;
    const char *comment; /* what opens one; "": nothing does; NULL: not given */

    uint64_t column_number; /* csv: from 1; or */
    const char *column_name;
    char separator;     /* csv; 0: whichever the file uses */
    const char *field;  /* jsonl */
    uint64_t min_count; /* hibp */

    /* No input may be the output: this file, nor standard output if lines are printed there. */
    const char *output_path;
    bool prints_lines;

    /* A record's lines that are one key each also give that key, as they would as records. */
    bool wants_line_keys;
    bool wants_keys;          /* text keys themselves, beside their digests */
    bool wants_bases;         /* kmers: the records themselves, in place of their digests */
    bool wants_names;         /* fasta */
    bool takes_pieces;        /* fasta: a long record may come as several, with the same keys */
    bool wants_lines;         /* without, the batches of several inputs may come mixed */
    bool wants_large_batches; /* for a caller that waits for a disk after each */
    /* Optional: fills batch->answers on one of the reader's threads. May run twice on a batch. */
    void (*answer)(void *context, struct key_batch *batch);
    void *context;
};

/* A key's or record's whole line within its batch's text, with its line end. */
struct line_span {
    uint32_t start, end;
};

struct key_batch {
    size_t n_keys; /* may be 0 */
    const uint64_t *digests;
    struct keys keys; /* KEYS_OFFSETS, if they were asked for; otherwise `offsets` is NULL */
    uint8_t *answers; /* room for a bit a key, for the caller's use */
    const char *text;
    const struct line_span *lines; /* if they were asked for */
    const char *file_name;         /* like the rest, valid until the batch is released */
    uint64_t first_line_number;
    /* A table's header with its line end, to print before this batch's lines. Empty unless lines
     * were asked for and it differs from the header given last. */
    struct bytes header;

    /* If the key type has records, `lines` are theirs, and their keys lie back to back. */
    size_t n_records;
    const uint32_t *record_ends; /* how many keys there are up to the end of each */
    uint8_t *record_answers;     /* room for a bit a record */

    /* With `wants_bases`, `keys` has the records, and `n_keys` is 0. */
    uint32_t *counts;      /* room for two a record */
    const uint64_t *names; /* if they were asked for: a digest a record, the same for its mate */
};

/* Why a line that is not blank gave no key. */
enum skip { SKIP_EMPTY, SKIP_COMMENT, SKIP_TITLE, SKIP_RARE, N_SKIPS };

/* Of the batches given out so far. */
struct keyfile_totals {
    struct key_format format; /* with the length of hex keys, once there was one */
    uint64_t n_keys;
    uint64_t n_records, n_short_records; /* the short ones have no key */
    uint64_t n_bases;                    /* with `wants_bases` */
    uint64_t n_skipped[N_SKIPS];
    uint64_t read_bytes;  /* as stored, so compressed */
    uint64_t input_bytes; /* of all inputs; 0 if one is not a regular file */
};

struct keyfile;

/* Borrows what `options` points to until keyfile_close(). */
enum status keyfile_open(const struct keyfile_options *options, struct keyfile **out);
void keyfile_close(struct keyfile *keyfile); /* at any point; NULL is fine */

/* Waits for the next batch; *out is NULL after the last. A bad line fails the call after the one
 * that gave the keys before it. While holding a batch, call this only if keyfile_is_ready(). */
enum status keyfile_next(struct keyfile *keyfile, struct key_batch **out);
bool keyfile_is_ready(struct keyfile *keyfile);

/* Gives back the oldest batch that the caller holds. */
void keyfile_release(struct keyfile *keyfile);

const struct keyfile_totals *keyfile_totals(const struct keyfile *keyfile);

/* Only a regular file counts: a terminal or /dev/null may well be named twice. */
static inline bool keyfile_is_same_file(const struct stat *a, const struct stat *b)
{
    return S_ISREG(a->st_mode) && a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* For the end of a summary: "; skipped 3 empty cells, 1 comment line", or "". */
struct short_text keyfile_skipped(const struct keyfile_totals *totals);

/* The number of the line on which a key starts, or the last key if `key` is past it. Needs `lines`.
 */
uint64_t key_batch_line_number(const struct key_batch *batch, size_t key);
