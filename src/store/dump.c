/* dump.c: pieces on the wire.
 *
 *   chunk  = preamble | id of the dump u64 | piece | a piece of effects, if there are any
 *   cursor = low 19 bits of that id | place of the next piece
 *
 * The effects are those since the chunk before, so the last chunk leaves the filter as it was then.
 */
#include "store/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "filter/effects.h"
#include "filter/foreign/imported.h"
#include "store/file.h"
#include "store/piece_file.h"
#include "store/preamble.h"
#include "store/scratch.h"

enum { ENVELOPE_BYTES = PREAMBLE_BYTES + 8 };
enum { CURSOR_BITS = 53 }; /* what a JavaScript client's numbers hold */

static uint64_t cursor_of(uint64_t id, uint64_t place)
{
    return (id << PLACE_BITS | place) & ((UINT64_C(1) << CURSOR_BITS) - 1);
}

uint64_t dump_cursor_place(uint64_t cursor)
{
    return cursor & ((UINT64_C(1) << PLACE_BITS) - 1);
}

static bool is_foreign(struct bytes chunk)
{
    return chunk.size > 0 && !preamble_has_magic(PREAMBLE_CHUNK, chunk);
}

bool dump_chunk_is_first(uint64_t cursor, struct bytes chunk)
{
    return (is_foreign(chunk) ? cursor : dump_cursor_place(cursor)) == PLACE_FIRST_TABLE;
}

static enum status append_envelope(struct buffer *chunk, uint64_t id)
{
    char *envelope = buffer_extend(chunk, ENVELOPE_BYTES);
    if (!envelope)
        return STATUS_NO_MEMORY;
    preamble_write(PREAMBLE_CHUNK, envelope);
    store_u64(envelope + PREAMBLE_BYTES, id);
    return STATUS_OK;
}

uint64_t dump_cursor_id(uint64_t cursor, uint64_t highest)
{
    return highest - (cursor_of(highest - (cursor >> PLACE_BITS), 0) >> PLACE_BITS);
}

struct dump_source dump_source(const struct filter *filter, uint64_t id)
{
    struct dump_source source = {filter, .id = id};
    piece_plan(filter, &source.plan);
    return source;
}

enum status dump_chunk(const struct dump_source *source, uint64_t cursor, struct buffer *chunk,
                       uint64_t *next_cursor)
{
    uint64_t place = dump_cursor_place(cursor), next_place = 0;
    if (place == PLACE_NONE) {
        *next_cursor = 0;
        return STATUS_OK;
    }
    if (cursor != 0 && (cursor != cursor_of(source->id, place) || place == PLACE_DESCRIPTION ||
                        !piece_plan_has(&source->plan, place)))
        return fail_with(STATUS_INVALID, "no dump of this filter gives that cursor");

    size_t start = chunk->size;
    enum status status = append_envelope(chunk, source->id);
    if (status == STATUS_OK)
        status = piece_copy(source->filter, &source->plan, place, chunk);
    if (status == STATUS_OK)
        next_place = piece_seal(chunk, start + ENVELOPE_BYTES).next_place;
    if (status == STATUS_OK && source->effects.size > 0)
        status = piece_append_effects(source->effects, chunk);
    if (status == STATUS_OK)
        *next_cursor = cursor_of(source->id, next_place);
    else
        chunk->size = start;
    return status;
}

/* ---- Into a filter ---- */

struct restore {
    struct filter *filter;
    bool has_tables; /* if not, the chunks are only checked */
    struct piece_plan plan;
    uint64_t id, place;          /* of the next chunk */
    struct piece piece, effects; /* in the latest chunk; the second may be empty */
    bool is_foreign;             /* RedisBloom's, whose cursor is 1 more than the bytes so far */
    uint64_t loaded_bytes;       /* of that */
    uint64_t sender;             /* of every chunk, or 0 if any will do */
};

static enum status open_chunk(uint64_t cursor, struct bytes chunk, uint64_t *id,
                              struct piece *piece, struct piece *effects)
{
    *effects = (struct piece){.place = PLACE_EFFECTS};
    enum status status = preamble_check(PREAMBLE_CHUNK, chunk);
    if (status == STATUS_OK && chunk.size < ENVELOPE_BYTES)
        status = fail_with(STATUS_DAMAGED, "cut short");
    if (status == STATUS_OK)
        status = piece_parse(bytes_after(chunk, ENVELOPE_BYTES), piece);
    if (status == STATUS_OK && piece->place != PLACE_DESCRIPTION &&
        ENVELOPE_BYTES + piece->whole.size < chunk.size)
        status = piece_parse(bytes_after(chunk, ENVELOPE_BYTES + piece->whole.size), effects);
    if (status == STATUS_DAMAGED)
        return fail_with(status, "bad chunk: %s", status_message());
    if (status != STATUS_OK)
        return status;
    *id = load_u64(chunk.data + PREAMBLE_BYTES);
    if (effects->place != PLACE_EFFECTS ||
        ENVELOPE_BYTES + piece->whole.size + effects->whole.size != chunk.size)
        return fail_with(STATUS_DAMAGED, "bad chunk: bytes follow its end");
    if (cursor != cursor_of(*id, piece->next_place))
        return fail_with(STATUS_INVALID, "that is not the cursor that came with this chunk");
    return STATUS_OK;
}

enum status restore_begin(uint64_t cursor, struct bytes chunk, struct filter_memory memory,
                          struct restore **out)
{
    struct restore *restore = calloc(1, sizeof *restore);
    if (!restore)
        return fail_no_memory();
    restore->has_tables = memory.tables != piece_no_tables.tables;
    restore->is_foreign = restore->has_tables && cursor == 1 && is_foreign(chunk);
    enum status status =
        restore->is_foreign
            ? imported_new_redisbloom(chunk, memory, &restore->filter)
            : open_chunk(cursor, chunk, &restore->id, &restore->piece, &restore->effects);
    if (status == STATUS_OK && !restore->is_foreign)
        status = piece_new_filter(&restore->piece, memory, &restore->filter);
    if (status != STATUS_OK) {
        free(restore);
        return status;
    }
    piece_plan(restore->filter, &restore->plan);
    restore->place = PLACE_FIRST_TABLE;
    *out = restore;
    return STATUS_OK;
}

static enum status fail_order(bool is_repeat)
{
    return fail_with(STATUS_INVALID, "the chunk is out of order: %s",
                     is_repeat ? "it was already loaded" : "an earlier one is missing");
}

static enum status continue_foreign(struct restore *restore, uint64_t cursor, struct bytes chunk)
{
    uint64_t size_bytes, end = cursor - 1;
    char *table = imported_table(restore->filter, &size_bytes);
    if (end > size_bytes || chunk.size == 0 || chunk.size > end)
        return fail_with(STATUS_INVALID,
                         "the chunk does not fit the %" PRIu64 " bytes that the first announced: "
                         "it is from another dump, or the filter grew during this one",
                         size_bytes);
    if (end - chunk.size != restore->loaded_bytes)
        return fail_order(end - chunk.size < restore->loaded_bytes);
    if (!piece_is_blank(&(struct piece){.payload = chunk}))
        memcpy(table + restore->loaded_bytes, chunk.data, chunk.size);
    restore->loaded_bytes = end;
    if (end == size_bytes)
        restore->place = PLACE_NONE;
    return STATUS_OK;
}

enum status restore_continue(struct restore *restore, uint64_t cursor, struct bytes chunk)
{
    if (restore->is_foreign)
        return continue_foreign(restore, cursor, chunk);
    uint64_t id;
    enum status status = open_chunk(cursor, chunk, &id, &restore->piece, &restore->effects);
    if (status != STATUS_OK)
        return status;
    if (id != restore->id)
        return fail_with(STATUS_INVALID, "the chunk is from another dump");
    if (restore->piece.place != restore->place)
        return fail_order(restore->piece.place < restore->place);
    status = piece_load(&restore->piece, &restore->plan, restore->place,
                        restore->has_tables ? restore->filter : NULL);
    if (status == STATUS_OK && restore->has_tables && restore->effects.payload.size > 0)
        status = effects_replay(restore->filter, restore->effects.payload);
    if (status == STATUS_OK)
        restore->place = restore->piece.next_place;
    return status;
}

bool restore_is_foreign(const struct restore *restore)
{
    return restore && restore->is_foreign;
}

void restore_bind(struct restore *restore, uint64_t sender)
{
    restore->sender = restore->is_foreign ? sender : 0;
}

enum status restore_check_sender(const struct restore *restore, uint64_t sender)
{
    if (restore->sender == 0 || restore->sender == sender)
        return STATUS_OK;
    return fail_with(STATUS_INVALID, "another connection has begun to restore this name since");
}

const struct filter_spec *restore_spec(const struct restore *restore)
{
    return filter_spec(restore->filter);
}

bool restore_is_whole(const struct restore *restore)
{
    return restore->place == PLACE_NONE;
}

static enum status check_whole(const struct restore *restore)
{
    if (!restore || !restore_is_whole(restore))
        return fail_with(STATUS_DAMAGED, "the dump ended before its last chunk");
    return STATUS_OK;
}

enum status restore_finish(struct restore *restore, struct filter **out)
{
    enum status status = check_whole(restore);
    if (status == STATUS_OK) {
        *out = restore->filter;
        restore->filter = NULL;
    }
    restore_abandon(restore);
    return status;
}

void restore_abandon(struct restore *restore)
{
    if (restore)
        filter_free(restore->filter);
    free(restore);
}

/* ---- From a file ---- */

struct dump_reader {
    struct piece_reader pieces;
    uint64_t id;
    struct buffer chunk; /* empty before the first */
};

enum status dump_reader_open(const char *path, struct dump_reader **out)
{
    struct dump_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return fail_no_memory();
    reader->id = disk_unique_number();
    enum status status = piece_reader_open(&reader->pieces, path);
    if (status == STATUS_OK)
        *out = reader;
    else
        dump_reader_close(reader);
    return status;
}

uint64_t dump_reader_file_bytes(const struct dump_reader *reader)
{
    return reader->pieces.file.size_bytes;
}

enum status dump_reader_next(struct dump_reader *reader, uint64_t *cursor, struct bytes *chunk)
{
    *cursor = 0;
    *chunk = bytes_of("");
    if (reader->pieces.place == PLACE_NONE)
        return STATUS_OK;
    enum status status = reader->chunk.size ? piece_reader_next(&reader->pieces, NULL) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    const struct piece *piece = &reader->pieces.piece;
    reader->chunk.size = 0;
    if (append_envelope(&reader->chunk, reader->id) == STATUS_OK)
        buffer_append(&reader->chunk, piece->whole.data, piece->whole.size);
    if (reader->chunk.failed)
        return STATUS_NO_MEMORY;
    *cursor = cursor_of(reader->id, piece->next_place);
    *chunk = buffer_bytes(&reader->chunk);
    return STATUS_OK;
}

void dump_reader_close(struct dump_reader *reader)
{
    if (!reader)
        return;
    piece_reader_close(&reader->pieces);
    buffer_free(&reader->chunk);
    free(reader);
}

/* ---- Into a file ---- */

struct dump_writer {
    struct piece_writer pieces;
    struct restore *checker; /* NULL before the first chunk */
    struct draft effects;    /* never published */
};

enum status dump_writer_open(const char *path, struct dump_writer **out)
{
    struct dump_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return fail_no_memory();
    writer->effects.file.fd = -1;
    enum status status = piece_writer_open(&writer->pieces, path, MODE_BY_UMASK);
    if (status == STATUS_OK)
        *out = writer;
    else
        dump_writer_close(writer);
    return status;
}

enum status dump_writer_put(struct dump_writer *writer, uint64_t cursor, struct bytes chunk)
{
    enum status status = writer->checker
                             ? restore_continue(writer->checker, cursor, chunk)
                             : restore_begin(cursor, chunk, piece_no_tables, &writer->checker);
    if (status != STATUS_OK)
        return status;
    struct bytes effects = writer->checker->effects.payload;
    if (effects.size > 0 && writer->effects.file.fd < 0)
        status = draft_open(&writer->effects, writer->pieces.draft.file.path, MODE_PRIVATE);
    if (effects.size > 0 && status == STATUS_OK)
        status = draft_append(&writer->effects, effects.data, effects.size);
    return status == STATUS_OK ? piece_writer_put(&writer->pieces, &writer->checker->piece)
                               : status;
}

static enum status save_with_effects(struct dump_writer *writer, struct bytes effects,
                                     struct filter_memory memory)
{
    char path[PATH_MAX];
    struct filter *filter = NULL;
    draft_path(&writer->pieces.draft, path);
    enum status status = filter_file_load(path, memory, &filter);
    if (status == STATUS_OK)
        status = effects_replay(filter, effects);
    if (status == STATUS_OK) {
        draft_close(&writer->pieces.draft); /* its room on the disk is needed */
        status = filter_file_save(filter, writer->pieces.draft.file.path);
    }
    filter_free(filter);
    return status;
}

/* The pieces alone may lack keys that were moved, so they never get the file's name. */
static enum status publish_with_effects(struct dump_writer *writer, struct filter_memory memory)
{
    const struct disk_file *file = &writer->effects.file;
    char *mapping = mmap(NULL, file->size_bytes, PROT_READ, MAP_SHARED, file->fd, 0);
    if (mapping == MAP_FAILED)
        return fail_errno("cannot read the changes to %s", file->path);
    struct bytes effects = {mapping, file->size_bytes};
    struct table_allocator on_disk = scratch_tables(file->path);
    enum status status = piece_writer_end(&writer->pieces);
    if (status == STATUS_OK)
        status = save_with_effects(writer, effects, memory);
    if (status == STATUS_NO_MEMORY && writer->pieces.draft.file.fd >= 0)
        status = save_with_effects(writer, effects, (struct filter_memory){.tables = &on_disk});
    munmap(mapping, file->size_bytes);
    return status;
}

enum status dump_writer_finish(struct dump_writer *writer, struct filter_memory memory)
{
    enum status status = check_whole(writer->checker);
    if (status != STATUS_OK)
        return status;
    return writer->effects.file.size_bytes > 0 ? publish_with_effects(writer, memory)
                                               : piece_writer_publish(&writer->pieces);
}

void dump_writer_close(struct dump_writer *writer)
{
    if (!writer)
        return;
    draft_close(&writer->pieces.draft);
    draft_close(&writer->effects);
    restore_abandon(writer->checker);
    free(writer);
}
