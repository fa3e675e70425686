/* recovery.c: the snapshot, then each segment of the log, with a check for every missing link. */
#include "store/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "store/frame.h"
#include "store/preamble.h"

static enum status segment_has_frames(const struct directory *directory, uint64_t number, bool *out)
{
    struct path path = directory_path(directory, ROLE_LOG, number);
    struct stat about = {0};
    if (stat(path.text, &about) < 0 && errno != ENOENT)
        return fail_errno("cannot open %s", path.text);
    *out = about.st_size > SEGMENT_HEADER_BYTES;
    return STATUS_OK;
}

/* A new directory gets an empty segment and then a snapshot, so anything more proves a loss. */
static enum status explain_missing_snapshot(const struct directory *directory, const char *path)
{
    struct directory_survey survey;
    enum status status = directory_survey(directory, &survey);
    bool was_used = survey.has_filter_files || survey.last_segment > 1;
    if (status == STATUS_OK && !was_used)
        status = segment_has_frames(directory, 1, &was_used);
    if (status != STATUS_OK)
        return status;
    if (was_used)
        return fail_with(STATUS_DAMAGED, "%s is missing, though the directory holds data", path);
    return fail_with(STATUS_NOT_FOUND, "%s holds no filterd data", directory->path);
}

struct snapshot_progress {
    bool has_head, has_end;
    uint64_t end_position;
};

static enum status apply_snapshot_batch(struct recovery *recovery, struct bytes batch,
                                        struct snapshot_progress *progress)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && batch.size > 0) {
        struct operation operation;
        status = operation_take(&batch, &operation);
        if (status != STATUS_OK)
            break;
        if (progress->has_end || progress->has_head == (operation.type == OPERATION_HEAD))
            return fail_with(STATUS_DAMAGED, "an operation is out of place");
        progress->has_head = true;
        progress->has_end = operation.type == OPERATION_END;
        if (operation.type == OPERATION_HEAD)
            status = operation_read_body(&operation, &recovery->replay.head,
                                         sizeof recovery->replay.head);
        else if (operation.type == OPERATION_END)
            status = operation_read_body(&operation, &progress->end_position, sizeof(uint64_t));
        else
            status = replay_apply(&recovery->replay, &operation, 0);
    }
    return status;
}

static enum status read_snapshot(struct recovery *recovery, struct buffer *batch,
                                 uint64_t *end_position)
{
    const struct directory *directory = recovery->replay.directory;
    struct disk_file file;
    enum status status =
        disk_open(&file, directory_path(directory, ROLE_SNAPSHOT, 0).text, O_RDONLY);
    if (status == STATUS_NOT_FOUND)
        return explain_missing_snapshot(directory, file.path);
    if (status == STATUS_OK)
        status = preamble_check_file(PREAMBLE_SNAPSHOT, &file);

    struct snapshot_progress progress = {0};
    uint64_t offset = PREAMBLE_BYTES;
    while (status == STATUS_OK && (!progress.has_end || offset < file.size_bytes)) {
        uint64_t batch_offset = offset;
        status = frame_read_batch(&file, 0, &offset, batch);
        if (status == STATUS_DAMAGED)
            status = disk_blame_at(&file, offset, status);
        if (status == STATUS_OK)
            status = replay_blame(&recovery->replay, &file, batch_offset,
                                  apply_snapshot_batch(recovery, buffer_bytes(batch), &progress));
    }
    disk_close(&file);
    *end_position = progress.end_position;
    return status;
}

static enum status apply_log_batch(struct recovery *recovery, struct bytes batch)
{
    enum status status = STATUS_OK;
    uint64_t end = recovery->position + batch.size;
    while (status == STATUS_OK && batch.size > 0) {
        uint64_t position = end - batch.size;
        struct operation operation;
        status = operation_take(&batch, &operation);
        if (status == STATUS_OK && position >= recovery->replay.head.position)
            status = replay_apply(&recovery->replay, &operation, position);
    }
    recovery->position = end;
    return status;
}

static enum status read_segment(struct recovery *recovery, uint64_t number, int access,
                                struct buffer *batch)
{
    struct segment *segment = &recovery->segment;
    disk_close(&segment->file);
    enum status status = segment_open(segment, recovery->replay.directory,
                                      recovery->replay.head.directory_id, number, access);
    if (status == STATUS_NOT_FOUND)
        return fail_with(STATUS_DAMAGED, "%s is missing from the log", segment->file.path);
    if (status == STATUS_OK)
        status = directory_lock_file(recovery->replay.directory, segment->file.fd);
    while (status == STATUS_OK) {
        uint64_t offset = segment->end;
        status = segment_read(segment, batch);
        if (status != STATUS_OK || batch->size == 0)
            break;
        status = replay_blame(&recovery->replay, &segment->file, offset,
                              apply_log_batch(recovery, buffer_bytes(batch)));
    }
    return status;
}

/* Nothing is written to a segment before the one before it is sealed, nor is a snapshot published
 * before the log has caught up with it. */
static enum status check_log_end(const struct recovery *recovery, uint64_t snapshot_end)
{
    const struct segment *last = &recovery->segment;
    const struct directory *directory = recovery->replay.directory;
    struct directory_survey survey;
    bool goes_on = false;
    enum status status = directory_survey(directory, &survey);
    if (status == STATUS_OK)
        status = segment_has_frames(directory, last->number + 1, &goes_on);
    if (status != STATUS_OK)
        return status;
    if (survey.last_segment > last->number + 1)
        return fail_with(STATUS_DAMAGED,
                         "%s is newer than the snapshot and its log: restore a backup into an "
                         "empty directory, not over other files",
                         directory_path(directory, ROLE_LOG, survey.last_segment).text);
    if (goes_on)
        status = fail_with(STATUS_DAMAGED, "it is not sealed, yet the log goes on after it");
    else if (recovery->position < snapshot_end)
        status = fail_with(STATUS_DAMAGED, "it ends %" PRIu64 " bytes before the snapshot does",
                           snapshot_end - recovery->position);
    return disk_blame_at(&last->file, last->end, status);
}

enum status recovery_read(struct recovery *recovery, const struct directory *directory,
                          struct filter_memory memory, int access)
{
    *recovery = (struct recovery){.replay = {.directory = directory, .memory = memory},
                                  .segment.file.fd = -1};
    struct buffer batch = {0};
    uint64_t snapshot_end = 0;
    enum status status = read_snapshot(recovery, &batch, &snapshot_end);
    recovery->position = recovery->replay.head.first_segment_position;
    for (uint64_t number = recovery->replay.head.first_segment; status == STATUS_OK; number++) {
        status = read_segment(recovery, number, access, &batch);
        if (!recovery->segment.sealed)
            break;
    }
    buffer_free(&batch);
    recovery->torn_bytes = recovery->segment.file.size_bytes - recovery->segment.end;
    return status == STATUS_OK ? check_log_end(recovery, snapshot_end) : status;
}

void recovery_free(struct recovery *recovery)
{
    replay_free(&recovery->replay);
    disk_close(&recovery->segment.file);
}
