/* dump.h: a filter as a series of chunks, for SCANDUMP, LOADCHUNK, push and pull.
 *
 * Whatever gives a chunk also gives a cursor. That cursor asks for the next chunk, and goes with
 * this one to whatever takes it. Cursor 0 asks for the first chunk; cursor 0 with an empty chunk
 * says that there are no more, and is not passed on. Cursors are below 2^53.
 *
 * A chunk is at most 1 MiB and 64 bytes, unless it brings effects or many repeated keys were chosen
 * to collide. */
#pragma once

#include "store/piece.h"

/* ---- From a filter ---- */

struct dump_source {
    const struct filter *filter;
    uint64_t id;            /* differs between dumps, filters and runs */
    struct piece_plan plan; /* as of the first chunk */
    struct bytes effects;   /* since the chunk before; at most PIECE_MAX_PAYLOAD_BYTES */
};

struct dump_source dump_source(const struct filter *filter, uint64_t id); /* as it is now */

/* Appends the chunk at `cursor` to `chunk`. Call it under the filter's read lock. */
enum status dump_chunk(const struct dump_source *source, uint64_t cursor, struct buffer *chunk,
                       uint64_t *next_cursor);

uint64_t dump_cursor_place(uint64_t cursor);
/* A cursor has only the low bits of an id. This is the last id with those, up to `highest`. */
uint64_t dump_cursor_id(uint64_t cursor, uint64_t highest);

/* ---- Into a filter ---- */

struct restore;

/* Whether the chunk that came with `cursor` is a dump's first. */
bool dump_chunk_is_first(uint64_t cursor, struct bytes chunk);

/* Takes a first chunk, and allocates the whole filter. On STATUS_OK the caller owns *out. The dump
 * may be RedisBloom's, whose chunks have no checksums. Any other gets STATUS_UNSUPPORTED. */
enum status restore_begin(uint64_t cursor, struct bytes chunk, struct filter_memory memory,
                          struct restore **out);

/* A chunk that is damaged, out of order or from another dump is refused, and changes nothing. */
enum status restore_continue(struct restore *restore, uint64_t cursor, struct bytes chunk);

/* RedisBloom's chunks do not say which dump they are from, so only their sender can tell two apart.
 */
bool restore_is_foreign(const struct restore *restore); /* NULL is fine */
void restore_bind(struct restore *restore, uint64_t sender);
enum status restore_check_sender(const struct restore *restore, uint64_t sender);

const struct filter_spec *restore_spec(const struct restore *restore);
bool restore_is_whole(const struct restore *restore);

/* Frees a whole `restore` either way. On STATUS_OK the caller owns *out. */
enum status restore_finish(struct restore *restore, struct filter **out);
void restore_abandon(struct restore *restore); /* NULL is fine */

/* ---- From a file, and into one, with one chunk in memory ---- */

struct dump_reader;

enum status dump_reader_open(const char *path, struct dump_reader **out);
uint64_t dump_reader_file_bytes(const struct dump_reader *reader);
/* *chunk is valid until the next call. */
enum status dump_reader_next(struct dump_reader *reader, uint64_t *cursor, struct bytes *chunk);
void dump_reader_close(struct dump_reader *reader); /* NULL is fine */

struct dump_writer;

/* `path` is untouched until dump_writer_finish() succeeds, which needs every chunk. */
enum status dump_writer_open(const char *path, struct dump_writer **out);
enum status dump_writer_put(struct dump_writer *writer, uint64_t cursor, struct bytes chunk);
/* Any effects that the chunks brought are applied in `memory`, or on the disk if it is too small.
 */
enum status dump_writer_finish(struct dump_writer *writer, struct filter_memory memory);
void dump_writer_close(struct dump_writer *writer); /* always needed; NULL is fine */
