/* image_writer.c: holds a filter's lock for one copy of a piece, never for a checksum or the disk.
 */
#include "store/image_writer.h"

static enum status take_piece(const struct image_writer *image, struct piece_plan *plan,
                              uint64_t place, struct buffer *out, struct piece *piece)
{
    if (image->abandoned && *image->abandoned)
        return fail_with(STATUS_BUSY, "abandoned");
    size_t start = out->size;
    if (image->lock)
        rwlock_read(image->lock);
    if (place == PLACE_DESCRIPTION)
        piece_plan(image->filter, plan);
    enum status status = image->dropped && *image->dropped
                             ? fail_with(STATUS_NOT_FOUND, "the filter was dropped")
                             : piece_copy(image->filter, plan, place, out);
    if (image->lock)
        rwlock_end_read(image->lock);
    if (status == STATUS_OK)
        *piece = piece_seal(out, start);
    return status;
}

enum status image_writer_append(const struct image_writer *image, struct buffer *out)
{
    struct piece_plan plan;
    struct piece piece = {.next_place = PLACE_DESCRIPTION};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && piece.next_place != PLACE_NONE)
        status = take_piece(image, &plan, piece.next_place, out, &piece);
    return status;
}

enum status image_writer_save(const struct image_writer *image, const char *path, mode_t mode,
                              struct piece_writer *writer)
{
    struct piece_plan plan;
    struct piece piece = {.next_place = PLACE_DESCRIPTION};
    struct buffer buffer = {0};
    enum status status = piece_writer_open(writer, path, mode);
    while (status == STATUS_OK && piece.next_place != PLACE_NONE) {
        buffer.size = 0;
        status = take_piece(image, &plan, piece.next_place, &buffer, &piece);
        if (status == STATUS_OK)
            status = piece_writer_put(writer, &piece);
    }
    if (status == STATUS_OK)
        status = piece_writer_publish(writer);
    draft_close(&writer->draft);
    buffer_free(&buffer);
    return status;
}
