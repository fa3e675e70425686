/* ranges.c: finding every range before the first is read, since reading them takes minutes. */
#include "input/ranges.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/buffer.h"

struct directory {
    struct stream stream;
    const char *path;
    int stop_fd;
    struct stream *file;
    struct buffer names, file_path;
    uint32_t n_opened;
    uint32_t name_starts[N_RANGES];
    uint8_t seen[N_RANGES / 8];
};

bool range_from_name(const char *path, uint32_t *range)
{
    const char *name = basename(path);
    if (strspn(name, "0123456789ABCDEFabcdef") != RANGE_DIGITS ||
        (name[RANGE_DIGITS] != '\0' && name[RANGE_DIGITS] != '.'))
        return false;
    *range = (uint32_t)strtoul(name, NULL, 16);
    return true;
}

enum status ranges_check_all(const uint8_t *seen)
{
    for (unsigned range = 0; range < N_RANGES; range++)
        if (!bitmap_get(seen, range))
            return fail_with(STATUS_INVALID,
                             "range %05X is missing (%zu of %d are there): finish the download, or "
                             "name the files to read only some",
                             range, bitmap_count(seen, 0, N_RANGES), N_RANGES);
    return STATUS_OK;
}

static enum status read_range(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                              size_t *size_bytes)
{
    struct stream *file = ((struct directory *)stream)->file;
    enum status status = stream_read(file, wait_ms, to, room_bytes, size_bytes);
    stream->is_drained = file->is_drained;
    stream->stored_bytes += *size_bytes;
    return status;
}

static enum status next_range(struct stream *stream)
{
    struct directory *directory = (struct directory *)stream;
    if (directory->file)
        stream_pop(&directory->file);
    stream->member = NULL;
    if (directory->n_opened == N_RANGES)
        return STATUS_OK;
    stream->member = directory->names.data + directory->name_starts[directory->n_opened++];
    directory->file_path.size = 0;
    buffer_printf(&directory->file_path, "%s/%s%c", directory->path, stream->member, '\0');
    return directory->file_path.failed
               ? fail_no_memory()
               : stream_push_file(&directory->file, directory->file_path.data, directory->stop_fd);
}

static void close_directory(struct stream *stream)
{
    struct directory *directory = (struct directory *)stream;
    if (directory->file)
        stream_pop(&directory->file);
    buffer_free(&directory->names);
    buffer_free(&directory->file_path);
}

static enum status list_ranges(struct directory *directory, DIR *listing)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno ? fail_errno("cannot list") : STATUS_OK;
        uint32_t range;
        if (!range_from_name(entry->d_name, &range))
            continue;
        if (bitmap_get(directory->seen, range))
            return fail_with(STATUS_INVALID, "two files hold range %05X: remove one", range);
        bitmap_put(directory->seen, range, true);
        directory->name_starts[range] = (uint32_t)directory->names.size;
        buffer_append(&directory->names, entry->d_name, strlen(entry->d_name) + 1);
        if (directory->names.failed)
            return fail_no_memory();
    }
}

enum status ranges_push_directory(struct stream **top, const char *path, int stop_fd)
{
    static const struct stream_type type = {
        .read = read_range, .next_member = next_range, .close = close_directory};
    struct directory *directory = stream_push(top, &type, sizeof *directory);
    if (!directory)
        return fail_no_memory();
    directory->path = path;
    directory->stop_fd = stop_fd;
    DIR *listing = opendir(path);
    if (!listing)
        return fail_errno("cannot open");
    enum status status = list_ranges(directory, listing);
    closedir(listing);
    return status == STATUS_OK ? ranges_check_all(directory->seen) : status;
}
