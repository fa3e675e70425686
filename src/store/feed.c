/* feed.c: reading the log for replicas, by position, while it is written. */
#include <fcntl.h>
#include <inttypes.h>

#include "store/frame.h"
#include "store/journal.h"
#include "store/piece.h"

#define READ_BYTES (2 * MiB)

/* Whatever cannot be read, a new copy does without. */
static enum status as_lost(enum status status)
{
    return status == STATUS_NOT_FOUND || status == STATUS_DAMAGED ? STATUS_LOST : status;
}

/* Moves `at` past frames, up to `end` or until there is enough, and appends what follows `from`. */
static enum status read_frames(const struct store *store, struct log_spot *at, uint64_t from,
                               uint64_t end, struct buffer *out, bool *is_cut)
{
    struct segment segment = {.file.fd = -1};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && at->position < end && out->size < READ_BYTES) {
        if (segment.number != at->segment) {
            disk_close(&segment.file);
            status = segment_open(&segment, &store->directory, store->directory_id, at->segment,
                                  O_RDONLY);
        } else if (at->offset >= segment.file.size_bytes) {
            *at = (struct log_spot){at->position, at->segment + 1, SEGMENT_HEADER_BYTES};
        } else {
            size_t start = out->size;
            status = frame_read(&segment.file, segment.salt, &at->offset, out, is_cut);
            size_t size = out->size - start;
            if (at->position < from)
                buffer_drop_front(out, min_u64(size, from - at->position));
            at->position += size;
        }
    }
    disk_close(&segment.file);
    return status;
}

enum status store_read_log(struct store *store, uint64_t position, struct buffer *out, bool *is_cut)
{
    struct trail *trail = &store->trail;
    enum status status = store_enter(store);
    if (status != STATUS_OK)
        return status;
    uint64_t end = store_logged(store);
    struct log_spot at = trail_find(trail, position);

    *is_cut = false;
    if (position > end || (position < end && at.segment == 0))
        status = fail_with(STATUS_LOST, "the log does not have position %" PRIu64, position);
    else if (position < end)
        status = as_lost(read_frames(store, &at, position, end, out, is_cut));
    if (status == STATUS_OK && position < end)
        trail_note_read(trail, at);
    store_leave(store);
    return status;
}

enum status store_read_piece(struct store *store, uint64_t file_number, uint64_t offset,
                             struct buffer *out)
{
    struct disk_file file;
    char header[PIECE_HEADER_BYTES];
    size_t size = 0;
    enum status status = disk_open(
        &file, directory_path(&store->directory, ROLE_FILTER, file_number).text, O_RDONLY);
    if (status == STATUS_OK)
        status = disk_read(&file, offset, header, sizeof header);
    if (status == STATUS_OK)
        status = piece_size(header, &size);
    if (status == STATUS_OK) {
        char *to = buffer_extend(out, size);
        status = to ? disk_read(&file, offset, to, size) : STATUS_NO_MEMORY;
    }
    disk_close(&file);
    return as_lost(status);
}
