/* piece_file.c: writing a filter file in order, and reading it in order or in parallel. */
#include "store/piece_file.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/thread.h"
#include "store/preamble.h"

/* More threads than cores do no harm: a disk is at its fastest with many reads waiting. Each takes
 * a run of pieces, since two that touched one huge page at once would both have to clear it. */
enum { MAX_LOADERS = 16, RUN_PIECES = 4 };

#define DIRECT_ROOM_BYTES (2 * PIECE_TABLE_BYTES) /* a huge page: the disk fills it in one go */

enum status piece_writer_open(struct piece_writer *writer, const char *path, mode_t mode)
{
    char preamble[PREAMBLE_BYTES];
    preamble_write(PREAMBLE_FILTER, preamble);
    writer->sum = 0;
    enum status status = draft_open(&writer->draft, path, mode);
    return status == STATUS_OK ? draft_append(&writer->draft, preamble, sizeof preamble) : status;
}

enum status piece_writer_put(struct piece_writer *writer, const struct piece *piece)
{
    writer->sum += piece->checksum;
    size_t hole_bytes = piece_is_blank(piece) ? piece->payload.size : 0;
    enum status status =
        draft_append(&writer->draft, piece->whole.data, piece->whole.size - hole_bytes);
    writer->draft.file.size_bytes += hole_bytes; /* zeros, once the next append has passed them */
    return status;
}

enum status piece_writer_end(struct piece_writer *writer)
{
    uint64_t trailer[] = {writer->sum, writer->draft.file.size_bytes + PIECE_FILE_TRAILER_BYTES};
    return draft_append(&writer->draft, trailer, sizeof trailer);
}

enum status piece_writer_publish(struct piece_writer *writer)
{
    enum status status = piece_writer_end(writer);
    return status == STATUS_OK ? draft_publish(&writer->draft) : status;
}

enum status piece_copier_open(struct piece_copier *copier, const char *path)
{
    *copier = (struct piece_copier){.place = PLACE_DESCRIPTION};
    return piece_writer_open(&copier->writer, path, MODE_PRIVATE);
}

/* Takes the preamble or a piece off `rest`, if all of it has come. */
static enum status copy_next(struct piece_copier *copier, struct bytes *rest)
{
    size_t size = PREAMBLE_BYTES;
    enum status status = copier->has_preamble ? piece_size(rest->data, &size) : STATUS_OK;
    if (status != STATUS_OK || rest->size < size)
        return status;
    struct bytes next = {rest->data, size};
    *rest = bytes_after(*rest, size);
    if (!copier->has_preamble) {
        copier->has_preamble = true;
        return preamble_check(PREAMBLE_FILTER, next);
    }
    struct piece piece;
    if ((status = piece_parse(next, &piece)) != STATUS_OK)
        return status;
    if (piece.place != copier->place)
        return fail_with(STATUS_DAMAGED, "a piece is out of place");
    copier->place = piece.next_place;
    return piece_writer_put(&copier->writer, &piece);
}

enum status piece_copier_put(struct piece_copier *copier, struct bytes bytes)
{
    buffer_append(&copier->rest, bytes.data, bytes.size);
    struct bytes rest = buffer_bytes(&copier->rest);
    enum status status = copier->rest.failed ? STATUS_NO_MEMORY : STATUS_OK;
    for (size_t before = 0;
         status == STATUS_OK && rest.size >= PIECE_HEADER_BYTES && rest.size != before;) {
        before = rest.size;
        status = copy_next(copier, &rest);
    }
    if (rest.size < copier->rest.size)
        buffer_drop_front(&copier->rest, copier->rest.size - rest.size);
    const struct disk_file *file = &copier->writer.draft.file;
    return status == STATUS_DAMAGED ? disk_blame_at(file, file->size_bytes, status) : status;
}

enum status piece_copier_publish(struct piece_copier *copier, uint64_t expected_sum)
{
    if (copier->place != PLACE_NONE || copier->writer.sum != expected_sum)
        return fail_with(STATUS_DAMAGED, "%s is cut short, or not the file that was stored",
                         copier->writer.draft.file.path);
    return piece_writer_publish(&copier->writer);
}

void piece_copier_close(struct piece_copier *copier)
{
    draft_close(&copier->writer.draft);
    buffer_free(&copier->rest);
}

/* Tables may be managed memory, which read() cannot be trusted to fill. So each piece passes
 * through `buffer`, where it is checked while still in the cache. */
static enum status read_piece(const struct disk_file *file, uint64_t offset, size_t size,
                              struct buffer *buffer, struct piece *out)
{
    if (!buffer_reserve(buffer, size))
        return disk_blame(file, STATUS_NO_MEMORY);
    enum status status = disk_read(file, offset, buffer->data, size);
    if (status != STATUS_OK)
        return status;
    return disk_blame_at(file, offset, piece_parse((struct bytes){buffer->data, size}, out));
}

static enum status read_next(struct piece_reader *reader)
{
    char header[PIECE_HEADER_BYTES];
    size_t size = 0;
    enum status status = disk_read(&reader->file, reader->offset, header, sizeof header);
    if (status == STATUS_OK)
        status = disk_blame_at(&reader->file, reader->offset, piece_size(header, &size));
    if (status == STATUS_OK)
        status = read_piece(&reader->file, reader->offset, size, &reader->buffer, &reader->piece);
    return status;
}

static void step_past(struct piece_reader *reader)
{
    reader->offset += reader->piece.whole.size;
    reader->place = reader->piece.next_place;
    reader->sum += reader->piece.checksum;
}

static enum status read_trailer(struct piece_reader *reader)
{
    const struct disk_file *file = &reader->file;
    uint64_t tables_bytes = piece_plan_table(&reader->plan, reader->plan.n_table_pieces).offset;
    uint64_t least_bytes =
        reader->offset + tables_bytes + PIECE_HEADER_BYTES + PIECE_FILE_TRAILER_BYTES;
    if (file->size_bytes < least_bytes)
        return fail_with(STATUS_DAMAGED,
                         "%s: cut short at offset %" PRIu64 ": the filter needs %" PRIu64 " bytes",
                         file->path, file->size_bytes, least_bytes);
    uint64_t trailer[2], offset = file->size_bytes - PIECE_FILE_TRAILER_BYTES;
    enum status status = disk_read(file, offset, trailer, sizeof trailer);
    if (status != STATUS_OK)
        return status;
    if (trailer[1] != file->size_bytes)
        return disk_blame_at(
            file, offset, fail_with(STATUS_DAMAGED, "its end is cut short, altered or extended"));
    reader->expected_sum = trailer[0];
    return STATUS_OK;
}

enum status piece_reader_open(struct piece_reader *reader, const char *path)
{
    *reader = (struct piece_reader){.offset = PREAMBLE_BYTES};
    const struct disk_file *file = &reader->file;
    enum status status = disk_open(&reader->file, path, O_RDONLY);
    if (status == STATUS_OK)
        status = preamble_check_file(PREAMBLE_FILTER, file, &reader->format_version);
    if (status == STATUS_OK)
        status = read_next(reader);
    if (status == STATUS_OK)
        status = disk_blame_at(file, reader->offset,
                               piece_new_filter(&reader->piece, piece_no_tables, &reader->outline));
    if (status != STATUS_OK)
        return status;
    piece_plan(reader->outline, &reader->plan);
    step_past(reader);
    reader->tables_offset = reader->offset;
    return read_trailer(reader);
}

void piece_reader_close(struct piece_reader *reader)
{
    disk_close(&reader->file);
    filter_free(reader->outline);
    buffer_free(&reader->buffer);
}

enum status piece_reader_next(struct piece_reader *reader, struct filter *filter)
{
    enum status status = read_next(reader);
    if (status != STATUS_OK)
        return status;
    status = piece_load(&reader->piece, &reader->plan, reader->place, filter);
    if (status == STATUS_OK)
        step_past(reader);
    if (status == STATUS_OK && reader->place == PLACE_NONE &&
        (reader->sum != reader->expected_sum ||
         reader->offset + PIECE_FILE_TRAILER_BYTES != reader->file.size_bytes))
        status = fail_with(STATUS_DAMAGED, "the pieces do not add up to the file's checksum");
    return disk_blame_at(&reader->file, reader->offset, status);
}

/* What the threads that load one file's tables share. */
struct loading {
    const struct piece_reader *reader;
    struct disk_file direct; /* the same file past the page cache, or closed */
    struct filter *filter;
    _Atomic uint64_t next_number, sum;
    struct failure failure;
};

/* `direct_room` may be NULL. */
static enum status load_table(struct loading *loading, uint64_t number, char *direct_room,
                              struct buffer *buffer)
{
    const struct piece_reader *reader = loading->reader;
    struct deferred_piece *deferred = reader->deferred ? &reader->deferred[number] : NULL;
    if (deferred && deferred->is_loaded)
        return STATUS_OK;
    struct table_piece table = piece_plan_table(&reader->plan, number);
    uint64_t offset = reader->tables_offset + table.offset;
    struct bytes direct = {.size = table.size_bytes};
    if (direct_room)
        direct.data = disk_read_direct(&loading->direct, offset, direct_room, direct.size);
    struct piece piece = {0};
    enum status status = direct.data
                             ? disk_blame_at(&reader->file, offset, piece_parse(direct, &piece))
                             : read_piece(&reader->file, offset, table.size_bytes, buffer, &piece);
    if (status != STATUS_OK)
        return status;
    loading->sum += piece.checksum;
    status = deferred && piece.checksum != deferred->checksum
                 ? fail_with(STATUS_DAMAGED, "the file was overwritten while it was open")
                 : piece_load(&piece, &reader->plan, table.place, loading->filter);
    if (deferred)
        deferred->is_loaded = status == STATUS_OK;
    return disk_blame_at(&reader->file, offset, status);
}

enum status piece_reader_load_table(struct piece_reader *reader, struct filter *filter,
                                    uint64_t number)
{
    struct buffer buffer = {0};
    enum status status =
        load_table(&(struct loading){reader, .filter = filter}, number, NULL, &buffer);
    buffer_free(&buffer);
    return status;
}

static void *run_loader(void *argument)
{
    struct loading *loading = argument;
    struct buffer buffer = {0};
    void *direct_room = NULL;
    if (loading->direct.fd >= 0)
        (void)host_table_allocator.alloc(NULL, DIRECT_ROOM_BYTES, &direct_room);
    uint64_t number = atomic_fetch_add(&loading->next_number, RUN_PIECES);
    while (number < loading->reader->plan.n_table_pieces && loading->failure.status == STATUS_OK) {
        failure_note(&loading->failure, load_table(loading, number, direct_room, &buffer));
        if (++number % RUN_PIECES == 0)
            number = atomic_fetch_add(&loading->next_number, RUN_PIECES);
    }
    if (direct_room)
        host_table_allocator.free(NULL, direct_room, DIRECT_ROOM_BYTES);
    buffer_free(&buffer);
    return NULL;
}

enum status piece_reader_load_tables(struct piece_reader *reader, struct filter *filter)
{
    struct loading loading = {.reader = reader, .direct.fd = -1, .filter = filter};
    struct table_piece after = piece_plan_table(&reader->plan, reader->plan.n_table_pieces);

    pthread_t helpers[MAX_LOADERS - 1];
    size_t n_wanted = min_u64(after.offset / (RUN_PIECES * PIECE_TABLE_BYTES), COUNT_OF(helpers));
    /* Filling the page cache costs more than checking and copying the tables does. */
    if (reader->is_read_once && n_wanted > 0 && !disk_is_cached(&reader->file) &&
        disk_open(&loading.direct, reader->file.path, O_RDONLY | O_DIRECT) != STATUS_OK)
        disk_close(&loading.direct);
    size_t n_helpers = 0;
    while (n_helpers < n_wanted &&
           thread_start(&helpers[n_helpers], "loader", run_loader, &loading) == STATUS_OK)
        n_helpers++;
    run_loader(&loading);
    for (size_t i = 0; i < n_helpers; i++)
        pthread_join(helpers[i], NULL);
    disk_close(&loading.direct);
    if (reader->is_read_once)
        disk_uncache(&reader->file, 0, reader->file.size_bytes);

    reader->sum += loading.sum;
    return failure_report(&loading.failure);
}

static enum status note_checksums(struct piece_reader *reader)
{
    size_t n_pieces = reader->plan.n_table_pieces;
    /* Asked for all at once, a cold disk serves them in parallel. */
    for (size_t i = 0; i < n_pieces; i++)
        posix_fadvise(reader->file.fd,
                      (off_t)(reader->tables_offset + piece_plan_table(&reader->plan, i).offset),
                      sizeof(uint64_t), POSIX_FADV_WILLNEED);
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < n_pieces; i++) {
        uint64_t *checksum = &reader->deferred[i].checksum;
        uint64_t offset = reader->tables_offset + piece_plan_table(&reader->plan, i).offset;
        status = disk_read(&reader->file, offset, checksum, sizeof *checksum);
        reader->sum += *checksum;
    }
    return status;
}

enum status piece_reader_load(struct piece_reader *reader, struct filter_memory memory,
                              struct filter **out)
{
    struct filter *filter = NULL;
    enum status status =
        disk_blame(&reader->file, piece_new_filter(&reader->piece, memory, &filter));
    if (status == STATUS_OK)
        status =
            reader->deferred ? note_checksums(reader) : piece_reader_load_tables(reader, filter);
    struct table_piece after = piece_plan_table(&reader->plan, reader->plan.n_table_pieces);
    reader->offset += after.offset;
    reader->place = after.place;
    while (status == STATUS_OK && reader->place != PLACE_NONE)
        status = piece_reader_next(reader, filter);
    if (status == STATUS_OK)
        *out = filter;
    else
        filter_free(filter);
    return status;
}
