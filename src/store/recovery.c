/* recovery.c: the snapshot, then each segment of the log, with a check for every missing link. */
#include "store/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <sys/stat.h>

#include "store/frame.h"

static enum status segment_has_frames(const struct directory *directory, uint64_t number, bool *out)
{
    struct path path = directory_path(directory, ROLE_LOG, number);
    struct stat about = {0};
    if (stat(path.text, &about) < 0 && errno != ENOENT)
        return fail_errno("cannot open %s", path.text);
    *out = about.st_size > SEGMENT_HEADER_BYTES;
    return STATUS_OK;
}

/* A new directory has one empty segment. */
enum status recovery_was_used(const struct directory *directory, bool *out)
{
    struct directory_survey survey;
    enum status status = directory_survey(directory, &survey);
    *out = survey.last_filter > 0 || survey.last_segment > 1;
    return status == STATUS_OK && !*out ? segment_has_frames(directory, 1, out) : status;
}

static enum status explain_missing_snapshot(const struct directory *directory, const char *path)
{
    bool was_used;
    enum status status = recovery_was_used(directory, &was_used);
    if (status != STATUS_OK)
        return status;
    if (was_used)
        return fail_with(STATUS_DAMAGED, "%s is missing, though the directory holds data", path);
    return fail_with(STATUS_NOT_FOUND, "%s holds no filterd data", directory->path);
}

struct reading {
    struct recovery *recovery;
    struct buffer bundle;
    bool has_end, lists, applies; /* the last two: what this pass through the log does */
    uint64_t snapshot_end, n_log_gaps;
};

/* ---- The snapshot ---- */

static enum status list_snapshot_bundle(struct reading *reading, uint64_t offset)
{
    struct recovery *recovery = reading->recovery;
    struct replay *replay = &recovery->replay;
    struct bytes bundle = buffer_bytes(&reading->bundle);
    enum status status = STATUS_OK;
    while (status == STATUS_OK && bundle.size > 0) {
        struct operation operation;
        status = operation_take(&bundle, &operation);
        if (status != STATUS_OK)
            break;
        if (reading->has_end || recovery->has_head == (operation.type == OPERATION_HEAD))
            return fail_with(STATUS_DAMAGED, "an operation is out of place");
        reading->has_end = operation.type == OPERATION_END;
        uint64_t body_at =
            FRAME_HEADER_BYTES + (uint64_t)(operation.body.data - reading->bundle.data);
        if (operation.type == OPERATION_HEAD)
            status = operation_read_body(&operation, &replay->head, sizeof replay->head);
        else if (operation.type == OPERATION_END)
            status = operation_read_body(&operation, &reading->snapshot_end, sizeof(uint64_t));
        else
            status = replay_list(replay, &operation, offset + body_at);
        recovery->has_head |= status == STATUS_OK;
    }
    return status;
}

static enum status read_snapshot(struct reading *reading)
{
    struct replay *replay = &reading->recovery->replay;
    struct disk_file *file = &replay->snapshot;
    enum status status =
        disk_open(file, directory_path(replay->directory, ROLE_SNAPSHOT, 0).text, O_RDONLY);
    if (status == STATUS_NOT_FOUND)
        return explain_missing_snapshot(replay->directory, file->path);
    if (status == STATUS_OK)
        status = preamble_check_file(PREAMBLE_SNAPSHOT, file, &(uint32_t){0});
    status = replay_foreign_as_damage(PREAMBLE_SNAPSHOT, file, status);
    if (replay_survives(replay, status)) /* the frames have checksums of their own */
        status = STATUS_OK;

    uint64_t offset = PREAMBLE_BYTES;
    while (status == STATUS_OK && (!reading->has_end || offset < file->size_bytes)) {
        uint64_t bundle_offset = offset;
        status = frame_read_bundle(file, 0, &offset, &reading->bundle);
        if (status == STATUS_DAMAGED)
            status = disk_blame_at(file, offset, status);
        if (status == STATUS_OK)
            status =
                disk_blame_at(file, bundle_offset, list_snapshot_bundle(reading, bundle_offset));
        if (reading->recovery->has_head && offset < file->size_bytes &&
            replay_survives(replay, status)) {
            status = frame_find(file, 0, &offset, &reading->bundle);
            replay_note_gap(replay, false);
            reading->has_end |= offset == file->size_bytes;
        }
    }
    return status;
}

/* ---- The log ---- */

static enum status pass_log_gap(struct reading *reading, enum status status)
{
    struct replay *replay = &reading->recovery->replay;
    bool passes = reading->lists ? replay_survives(replay, status)
                                 : replay->salvages && status == STATUS_DAMAGED;
    if (!passes)
        return status;
    reading->n_log_gaps++;
    reading->recovery->log_is_broken = true;
    if (reading->lists)
        replay_note_gap(replay, true);
    return STATUS_OK;
}

static enum status replay_log_bundle(struct reading *reading)
{
    struct replay *replay = &reading->recovery->replay;
    struct bytes bundle = buffer_bytes(&reading->bundle);
    enum status status = STATUS_OK;
    uint64_t end = reading->recovery->position += bundle.size;
    while (status == STATUS_OK && bundle.size > 0) {
        uint64_t position = end - bundle.size;
        struct operation operation;
        status = operation_take(&bundle, &operation);
        if (position < replay->head.position)
            continue;
        if (status == STATUS_OK && reading->lists)
            status = replay_list_logged(replay, &operation, position);
        if (status == STATUS_OK && reading->applies)
            status = replay_apply(replay, &operation, position);
    }
    return status;
}

static enum status read_frames(struct reading *reading)
{
    struct segment *segment = &reading->recovery->segment;
    for (;;) {
        uint64_t offset = segment->end;
        if (reading->applies)
            trail_append_spot(
                &reading->recovery->spots,
                (struct log_spot){reading->recovery->position, segment->number, offset});
        enum status status = segment_read(segment, &reading->bundle);
        if (status == STATUS_OK && reading->bundle.size == 0)
            return status;
        if (status == STATUS_OK)
            status = replay_blame(&reading->recovery->replay, &segment->file, offset,
                                  replay_log_bundle(reading));
        if (status == STATUS_OK)
            continue;
        if ((status = pass_log_gap(reading, status)) != STATUS_OK)
            return status;
        segment->end = max_u64(segment->end, offset + 1);
        status = frame_find(&segment->file, segment->salt, &segment->end, &reading->bundle);
        if (status != STATUS_OK || segment->end == segment->file.size_bytes)
            return status;
    }
}

static enum status read_segment(struct reading *reading, uint64_t number, bool *goes_on)
{
    struct segment *segment = &reading->recovery->segment;
    const struct replay *replay = &reading->recovery->replay;
    const struct directory *directory = replay->directory;
    disk_close(&segment->file);
    enum status status = segment_open(segment, directory, replay->head.directory_id, number,
                                      directory->to_write ? O_RDWR : O_RDONLY);
    status = replay_foreign_as_damage(PREAMBLE_LOG, &segment->file, status);
    *goes_on = segment->sealed;
    if (status == STATUS_NOT_FOUND)
        status = fail_with(STATUS_DAMAGED, "%s is missing from the log", segment->file.path);
    if (status != STATUS_OK) {
        status = pass_log_gap(reading, status);
        return status == STATUS_OK ? segment_has_frames(directory, number + 1, goes_on) : status;
    }
    status = directory_lock_file(directory, segment->file.fd);
    if (status != STATUS_OK)
        return status;
    /* Past the mark, the page cache may have what the disk lacks. */
    struct disk_file *file = &segment->file;
    file->ahead = read_ahead_start(file->fd, file->path, file->size_bytes,
                                   disk_is_cached(file) ? 0 : segment->marked);
    status = read_frames(reading);
    read_ahead_stop(file->ahead);
    file->ahead = NULL;
    return status;
}

static enum status read_log(struct reading *reading)
{
    const struct snapshot_head *head = &reading->recovery->replay.head;
    reading->recovery->position = head->first_segment_position;
    reading->n_log_gaps = 0;
    enum status status = STATUS_OK;
    bool goes_on = true;
    for (uint64_t number = head->first_segment; status == STATUS_OK && goes_on; number++)
        status = read_segment(reading, number, &goes_on);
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

static enum status read_log_twice(struct reading *reading)
{
    struct recovery *recovery = reading->recovery;
    enum status status = read_log(reading);
    uint64_t end = recovery->position, n_gaps = reading->n_log_gaps;
    if (status == STATUS_OK) /* past a gap, positions mean nothing */
        status = pass_log_gap(reading, check_log_end(recovery, n_gaps ? 0 : reading->snapshot_end));
    reading->lists = false;
    reading->applies = true;
    if (status == STATUS_OK)
        status = read_log(reading);
    if (status == STATUS_OK && (recovery->position != end || reading->n_log_gaps != n_gaps))
        return fail_with(STATUS_IO, "the log in %s changed while it was read",
                         recovery->replay.directory->path);
    if (!recovery->log_is_broken)
        recovery->torn_bytes = segment_torn_bytes(&recovery->segment);
    return status;
}

/* Any damage fails it. */
static enum status read_once(struct recovery *recovery, const struct directory *directory,
                             struct filter_memory memory, bool applies)
{
    *recovery =
        (struct recovery){.replay = {directory, memory, .snapshot.fd = -1}, .segment.file.fd = -1};
    struct reading reading = {.recovery = recovery, .lists = true, .applies = applies};
    enum status status = read_snapshot(&reading);
    if (status == STATUS_OK)
        status = read_log(&reading);
    if (status == STATUS_OK)
        status = check_log_end(recovery, reading.snapshot_end);
    if (status == STATUS_OK)
        recovery->torn_bytes = segment_torn_bytes(&recovery->segment);
    buffer_free(&reading.bundle);
    return status;
}

/* One pass nearly always does. But what fails it may concern only a filter that the log goes on to
 * drop, and a salvage must know of all damage before it loads anything. Then it takes two. */
enum status recovery_read(struct recovery *recovery, const struct directory *directory,
                          struct filter_memory memory, bool salvages)
{
    const struct recovery unread = {.replay = {directory, memory, salvages, .snapshot.fd = -1},
                                    .segment.file.fd = -1};
    *recovery = unread;
    if (disk_stamp(directory_path(directory, ROLE_UNFINISHED, 0).text) != 0)
        return fail_with(STATUS_INVALID, "%s is a backup that did not finish", directory->path);
    if (read_once(recovery, directory, memory, true) == STATUS_OK) {
        recovery->replay.salvages = salvages;
        return replay_load_rest(&recovery->replay);
    }
    recovery_free(recovery);
    *recovery = unread;
    struct reading reading = {.recovery = recovery, .lists = true};
    enum status status = read_snapshot(&reading);
    if (replay_survives(&recovery->replay, status)) {
        replay_note_gap(&recovery->replay, false);
        status = STATUS_OK;
    }
    recovery->log_is_broken = !recovery->has_head;
    if (status == STATUS_OK && recovery->has_head)
        status = read_log_twice(&reading);
    buffer_free(&reading.bundle);
    return status == STATUS_OK ? replay_load_rest(&recovery->replay) : status;
}

enum status recovery_list(struct recovery *recovery, const struct directory *directory)
{
    return read_once(recovery, directory, (struct filter_memory){0}, false);
}

void recovery_free(struct recovery *recovery)
{
    replay_free(&recovery->replay);
    disk_close(&recovery->segment.file);
    buffer_free(&recovery->spots);
    malloc_trim(0); /* of the tables that held every id */
}
