/* image_writer.c: holds a filter's lock for one copy of a piece, never for a checksum or the disk.
 */
#include "store/image_writer.h"

/* With a `file`, each piece goes on to that, and `out` only ever holds one. */
static enum status write_pieces(const struct image_writer *image, struct buffer *out,
                                struct piece_writer *file)
{
    struct piece_plan plan;
    for (uint64_t place = PLACE_DESCRIPTION; place != PLACE_NONE;) {
        if (image->abandoned && *image->abandoned)
            return fail_with(STATUS_BUSY, "abandoned");
        size_t start = out->size = file ? 0 : out->size;
        if (image->lock)
            rwlock_read(image->lock);
        if (place == PLACE_DESCRIPTION)
            piece_plan(image->filter, &plan);
        enum status status = image->dropped && *image->dropped
                                 ? fail_with(STATUS_NOT_FOUND, "the filter was dropped")
                                 : piece_copy(image->filter, &plan, place, out);
        if (image->lock)
            rwlock_end_read(image->lock);
        if (status != STATUS_OK)
            return status;
        struct piece piece = piece_seal(out, start);
        if (file && (status = piece_writer_put(file, &piece)) != STATUS_OK)
            return status;
        place = piece.next_place;
    }
    return STATUS_OK;
}

enum status image_writer_append(const struct image_writer *image, struct buffer *out)
{
    return write_pieces(image, out, NULL);
}

enum status image_writer_save(const struct image_writer *image, const char *path, mode_t mode,
                              struct piece_writer *writer)
{
    struct buffer buffer = {0};
    enum status status = piece_writer_open(writer, path, mode);
    if (status == STATUS_OK)
        status = write_pieces(image, &buffer, writer);
    if (status == STATUS_OK)
        status = piece_writer_publish(writer);
    draft_close(&writer->draft);
    buffer_free(&buffer);
    return status;
}
