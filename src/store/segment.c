/* segment.c: a log file's marks, and the line that they draw between damage and a torn tail. */
#include "store/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mix.h"
#include "store/checksum.h"
#include "store/frame.h"

struct mark {
    uint64_t checksum, synced_bytes, sealed;
};

struct header {
    char preamble[PREAMBLE_BYTES];
    struct mark marks[2];
};

_Static_assert(sizeof(struct header) == SEGMENT_HEADER_BYTES, "the header has no padding");

static const char zeros[DISK_BLOCK_BYTES];

static uint64_t salt_of(uint64_t directory_id, uint64_t number)
{
    return mix64(directory_id + number);
}

static struct mark make_mark(uint64_t salt, uint64_t synced_bytes, uint64_t sealed)
{
    uint64_t fields[] = {synced_bytes, sealed};
    return (struct mark){checksum(fields, sizeof fields, salt), synced_bytes, sealed};
}

enum status segment_create(const struct directory *directory, uint64_t directory_id,
                           uint64_t number)
{
    struct header header;
    preamble_write(PREAMBLE_LOG, header.preamble);
    header.marks[0] = header.marks[1] = make_mark(salt_of(directory_id, number), sizeof header, 0);
    struct draft draft;
    enum status status =
        draft_open(&draft, directory_path(directory, ROLE_LOG, number).text, MODE_PRIVATE);
    if (status == STATUS_OK)
        status = draft_append(&draft, &header, sizeof header);
    if (status == STATUS_OK)
        status = draft_publish(&draft);
    draft_close(&draft);
    return status;
}

enum status segment_open(struct segment *segment, const struct directory *directory,
                         uint64_t directory_id, uint64_t number, int access)
{
    *segment = (struct segment){
        .number = number, .salt = salt_of(directory_id, number), .end = SEGMENT_HEADER_BYTES};
    struct header header;
    enum status status =
        disk_open(&segment->file, directory_path(directory, ROLE_LOG, number).text, access);
    if (status == STATUS_OK)
        status = preamble_check_file(PREAMBLE_LOG, &segment->file, &segment->format_version);
    if (status == STATUS_OK)
        status = disk_read(&segment->file, 0, &header, sizeof header);
    if (status != STATUS_OK)
        return status;

    for (unsigned i = 0; i < COUNT_OF(header.marks); i++) {
        struct mark mark = header.marks[i];
        if (mark.checksum != make_mark(segment->salt, mark.synced_bytes, mark.sealed).checksum)
            continue;
        segment->sealed |= mark.sealed != 0;
        if (mark.synced_bytes > segment->marked) {
            segment->marked = mark.synced_bytes;
            segment->next_mark = !i;
        }
    }
    if (segment->marked < sizeof header)
        status = fail_with(STATUS_DAMAGED, "its marks are altered, or it is from another log");
    return disk_blame_at(&segment->file, PREAMBLE_BYTES, status);
}

enum status segment_start(struct segment *segment, const struct directory *directory,
                          uint64_t directory_id, uint64_t number)
{
    enum status status = segment_create(directory, directory_id, number);
    if (status == STATUS_OK)
        status = segment_open(segment, directory, directory_id, number, O_RDWR);
    return status == STATUS_OK ? directory_lock_file(directory, segment->file.fd) : status;
}

enum status segment_read(struct segment *segment, struct buffer *bundle)
{
    uint64_t offset = segment->end;
    enum status status = frame_read_bundle(&segment->file, segment->salt, &offset, bundle);
    if (status == STATUS_OK)
        segment->end = offset;
    if (status != STATUS_DAMAGED)
        return status;
    bundle->size = 0;
    if (segment->end < segment->marked)
        status = fail_with(status, "%s, though %" PRIu64 " bytes had been synced", status_message(),
                           segment->marked);
    else if (segment->sealed && segment->end < segment->file.size_bytes)
        status = fail_with(status, "bytes follow the end of a sealed log");
    else
        status = STATUS_OK;
    return disk_blame_at(&segment->file, offset, status);
}

uint64_t segment_torn_bytes(const struct segment *segment)
{
    char tail[DISK_BLOCK_BYTES];
    uint64_t size = segment->file.size_bytes - segment->end;
    bool is_padding = segment->file.size_bytes == round_up(segment->end, DISK_BLOCK_BYTES) &&
                      disk_read(&segment->file, segment->end, tail, size) == STATUS_OK &&
                      memcmp(tail, zeros, size) == 0;
    return is_padding ? 0 : size;
}

/* If the last daemon's sync failed, the page cache shows bytes that the disk never got, and counts
 * them as clean. Only writing them again makes a sync mean anything. */
static enum status rewrite_unmarked(const struct segment *segment)
{
    char block[64 * KiB];
    enum status status = STATUS_OK;
    for (uint64_t at = segment->marked; status == STATUS_OK && at < segment->end;) {
        size_t size = min_u64(sizeof block, segment->end - at);
        status = disk_read(&segment->file, at, block, size);
        if (status == STATUS_OK)
            status = disk_write(&segment->file, at, block, size);
        at += size;
    }
    return status;
}

enum status segment_resume(struct segment *segment)
{
    /* Padding stays, since a cut also gives up the room that the file holds. */
    if (segment_torn_bytes(segment) == 0)
        segment->padded = segment->file.size_bytes;
    else if (ftruncate(segment->file.fd, (off_t)segment->end) < 0)
        return fail_errno("cannot cut the torn tail of %s", segment->file.path);
    enum status status = rewrite_unmarked(segment);
    return status == STATUS_OK ? segment_sync(segment) : status;
}

enum status segment_mend(const struct segment *segment)
{
    struct disk_file file = segment->file;
    file.size_bytes = segment->end;
    struct buffer bundle = {0};
    enum status status = STATUS_OK;
    uint64_t offset = segment->marked;
    while (status == STATUS_OK && offset < segment->end)
        status = frame_read_bundle(&file, segment->salt, &offset, &bundle);
    buffer_free(&bundle);
    return status == STATUS_OK ? rewrite_unmarked(segment) : disk_blame_at(&file, offset, status);
}

uint64_t segment_held_bytes(const struct segment *segment)
{
    return segment->held - min_u64(segment->end, segment->held);
}

bool segment_allocate(struct segment *segment, uint64_t size_bytes)
{
    for (uint64_t step = size_bytes; segment_held_bytes(segment) < size_bytes;) {
        uint64_t held_bytes = segment_held_bytes(segment), from = segment->end + held_bytes;
        step = min_u64(step, size_bytes - held_bytes);
        if (fallocate(segment->file.fd, FALLOC_FL_KEEP_SIZE, (off_t)from, (off_t)step) == 0)
            segment->held = from + step;
        else if (!disk_was_full(STATUS_IO))
            break;
        else if ((step /= 2) < DISK_BLOCK_BYTES / 2)
            return false;
    }
    return true;
}

void segment_release(struct segment *segment)
{
    if (ftruncate(segment->file.fd, (off_t)segment->end) == 0)
        segment->held = segment->padded = 0;
}

enum status segment_append(struct segment *segment, char *frame, size_t payload_bytes,
                           bool continued)
{
    frame_seal(frame, payload_bytes, continued, segment->salt, segment->end);
    size_t size = FRAME_HEADER_BYTES + payload_bytes;
    enum status status = disk_write(&segment->file, segment->end, frame, size);
    if (status == STATUS_OK)
        segment->end += size;
    return status;
}

/* A failure costs only speed. The first block is spared, so a log that is hardly used has none. */
void segment_pad(struct segment *segment)
{
    if (segment->sealed || segment->end <= max_u64(segment->padded, DISK_BLOCK_BYTES))
        return;
    segment->padded = round_up(segment->end, DISK_BLOCK_BYTES);
    disk_write(&segment->file, segment->end, zeros, segment->padded - segment->end);
}

/* A sync of a deleted file succeeds, and keeps nothing. Asking for the file's times, as fstat()
 * does, would make Linux give the next write a new one, and so dirty the inode for each sync. */
static enum status check_linked(const struct disk_file *file)
{
    struct statx facts;
    if (statx(file->fd, "", AT_EMPTY_PATH, STATX_NLINK, &facts) != 0)
        return fail_errno("cannot examine %s", file->path);
    errno = ENOENT;
    return facts.stx_nlink > 0 ? STATUS_OK
                               : fail_with(STATUS_IO, "%s was deleted while in use", file->path);
}

enum status segment_sync(struct segment *segment)
{
    enum status status = disk_sync(&segment->file);
    if (status == STATUS_OK && segment->marked != segment->end)
        status = check_linked(&segment->file);
    if (status != STATUS_OK || (segment->marked == segment->end && !segment->sealed))
        return status;
    struct mark mark = make_mark(segment->salt, segment->end, segment->sealed);
    uint64_t offset = offsetof(struct header, marks) + segment->next_mark * sizeof mark;
    status = disk_write(&segment->file, offset, &mark, sizeof mark);
    if (status != STATUS_OK)
        return status;
    if (segment->end > segment->cached_bytes)
        disk_uncache(&segment->file,
                     segment->marked - min_u64(segment->cached_bytes, segment->marked),
                     segment->end - segment->cached_bytes);
    segment->marked = segment->end;
    segment->next_mark = !segment->next_mark;
    return STATUS_OK;
}

enum status segment_seal(struct segment *segment)
{
    /* The cut is synced before the mark is written, so no sealed file has padding. */
    if (segment->padded > segment->end)
        segment_release(segment);
    if (segment->padded > segment->end)
        return fail_errno("cannot cut the padding of %s", segment->file.path);
    segment->sealed = true;
    enum status status = segment_sync(segment);
    return status == STATUS_OK ? disk_sync(&segment->file) : status;
}
