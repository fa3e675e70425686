/* image_writer.c: holds a filter's lock for one copy of a piece, never for a checksum or the disk.
 */
#include "store/image_writer.h"

static enum status take_piece(const struct source *source, struct piece_plan *plan, uint64_t place,
                              struct buffer *out, struct piece *piece)
{
    if (source->abandoned && *source->abandoned)
        return fail_with(STATUS_BUSY, "abandoned");
    size_t start = out->size;
    if (source->lock)
        rwlock_read(source->lock);
    if (place == PLACE_DESCRIPTION)
        piece_plan(source->filter, plan);
    enum status status = source->dropped && *source->dropped
                             ? fail_with(STATUS_NOT_FOUND, "the filter was dropped")
                             : piece_copy(source->filter, plan, place, out);
    if (source->lock)
        rwlock_end_read(source->lock);
    if (status == STATUS_OK)
        *piece = piece_seal(out, start);
    return status;
}

enum status source_append(const struct source *source, struct buffer *out)
{
    struct piece_plan plan;
    struct piece piece = {.next_place = PLACE_DESCRIPTION};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && piece.next_place != PLACE_NONE)
        status = take_piece(source, &plan, piece.next_place, out, &piece);
    return status;
}

enum status source_save(const struct source *source, const char *path, mode_t mode,
                        struct piece_writer *writer)
{
    struct piece_plan plan;
    struct piece piece = {.next_place = PLACE_DESCRIPTION};
    struct buffer buffer = {0};
    enum status status = piece_writer_open(writer, path, mode);
    while (status == STATUS_OK && piece.next_place != PLACE_NONE) {
        buffer.size = 0;
        status = take_piece(source, &plan, piece.next_place, &buffer, &piece);
        if (status == STATUS_OK)
            status = piece_writer_put(writer, &piece);
    }
    if (status == STATUS_OK)
        status = piece_writer_publish(writer);
    draft_close(&writer->draft);
    buffer_free(&buffer);
    return status;
}
