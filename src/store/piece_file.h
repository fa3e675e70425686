/* piece_file.h: pieces in a filter file.
 *
 *   preamble | pieces | sum of their checksums u64 | size of the file u64
 *
 * The sum shows pieces that come from another file, and identifies the whole. */
#pragma once

#include "store/disk.h"
#include "store/piece.h"

enum { PIECE_FILE_TRAILER_BYTES = 16 };

struct piece_writer {
    struct draft draft;
    uint64_t sum;
};

/* Call draft_close() whatever follows. */
enum status piece_writer_open(struct piece_writer *writer, const char *path, mode_t mode);
enum status piece_writer_put(struct piece_writer *writer, const struct piece *piece);
enum status piece_writer_end(struct piece_writer *writer);     /* the draft is then whole */
enum status piece_writer_publish(struct piece_writer *writer); /* ends it first */

/* Writes a private filter file again from its bytes, cut anywhere, and checks them as they pass. */
struct piece_copier {
    struct piece_writer writer;
    struct buffer rest; /* of what has come, less than a piece */
    bool has_preamble;
    uint64_t place; /* of the next piece */
};

/* Call piece_copier_close() whatever follows. */
enum status piece_copier_open(struct piece_copier *copier, const char *path);
enum status piece_copier_put(struct piece_copier *copier, struct bytes bytes);
enum status piece_copier_publish(struct piece_copier *copier, uint64_t expected_sum);
void piece_copier_close(struct piece_copier *copier);

/* A table piece that is to be loaded later, from a file that may have changed by then. */
struct deferred_piece {
    uint64_t checksum;
    _Atomic bool is_loaded;
};

struct piece_reader {
    struct disk_file file;
    uint32_t format_version;
    struct filter *outline; /* has no tables */
    struct piece_plan plan;
    struct piece piece; /* the latest read, at first the description; it lies in `buffer` */
    struct buffer buffer;
    uint64_t offset, place; /* of the next piece */
    uint64_t tables_offset;
    uint64_t sum, expected_sum;
    struct deferred_piece *deferred; /* the caller's: NULL, or zeros for each table piece */
    bool is_read_once; /* the caller sets it to keep the tables out of the page cache */
};

/* Reads the description, and checks the file's size against it. Call piece_reader_close() whatever
 * follows. */
enum status piece_reader_open(struct piece_reader *reader, const char *path);
void piece_reader_close(struct piece_reader *reader);

/* Reads and checks the next piece, and loads it unless `filter` is NULL. The last one passes only
 * if the file as a whole does. */
enum status piece_reader_next(struct piece_reader *reader, struct filter *filter);

/* Loads all that follows the description. Of deferred pieces it only notes the checksums, which
 * must add up to the file's. */
enum status piece_reader_load(struct piece_reader *reader, struct filter_memory memory,
                              struct filter **out);

/* After that, these load one deferred piece, or all that are left. */
enum status piece_reader_load_table(struct piece_reader *reader, struct filter *filter,
                                    uint64_t number);
enum status piece_reader_load_tables(struct piece_reader *reader, struct filter *filter);
