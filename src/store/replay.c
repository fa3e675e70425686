/* replay.c: applying operations to a table of filters by id. */
#include "store/replay.h"

#include <stdlib.h>

#include "filter/effects.h"
#include "store/piece_file.h"

static void free_filter(struct replayed *replayed)
{
    filter_free(replayed->filter);
    buffer_free(&replayed->name);
    free(replayed);
}

static void drop_all(struct replay *replay)
{
    struct replayed *replayed = replay->filters;
    HASH_CLEAR(hh, replay->filters);
    while (replayed) {
        struct replayed *next = replayed->hh.next;
        free_filter(replayed);
        replayed = next;
    }
}

static enum status set_name(struct replayed *replayed, struct bytes name)
{
    replayed->name.size = 0;
    if (!buffer_reserve(&replayed->name, name.size))
        return STATUS_NO_MEMORY;
    buffer_append(&replayed->name, name.data, name.size);
    return STATUS_OK;
}

static enum status load_file(struct replay *replay, struct adopt_body body,
                             struct replayed *replayed)
{
    struct path path = directory_path(replay->directory, ROLE_FILTER, body.file_number);
    struct piece_reader reader;
    enum status status = piece_reader_open(&reader, path.text);
    if (status == STATUS_NOT_FOUND)
        status = fail_with(STATUS_DAMAGED, "%s is missing", path.text);
    if (status == STATUS_OK && reader.expected_sum != body.checksum)
        status = disk_blame_at(
            &reader.file, reader.file.size_bytes - PIECE_FILE_TRAILER_BYTES,
            fail_with(STATUS_DAMAGED, "it is not the file that was stored under this name"));
    reader.uncached = true;
    if (status == STATUS_OK)
        status = piece_reader_load(&reader, replay->memory, &replayed->filter);
    replayed->stored.file = (struct stored_file){body.file_number, body.checksum,
                                                 reader.file.size_bytes, disk_stamp(path.text), 0};
    piece_reader_close(&reader);
    replay->file_failed = status != STATUS_OK;
    return status;
}

static enum status adopt(struct replay *replay, const struct operation *operation,
                         struct replayed *replayed)
{
    struct adopt_body body;
    enum status status = operation_read_body(operation, &body, sizeof body);
    if (status == STATUS_OK)
        status = load_file(replay, body, replayed);
    if (status != STATUS_OK)
        return status;
    replay->highest_number = max_u64(replay->highest_number, body.file_number);
    replay->file_bytes += replayed->stored.file.size_bytes;
    buffer_append(&replay->file_numbers, &body.file_number, sizeof body.file_number);
    return replay->file_numbers.failed ? STATUS_NO_MEMORY : STATUS_OK;
}

static enum status add_filter(struct replay *replay, const struct operation *operation)
{
    struct replayed *replayed = calloc(1, sizeof *replayed);
    if (!replayed)
        return fail_no_memory();
    replayed->stored.id = operation->id;
    enum status status = set_name(replayed, operation->name);
    if (status == STATUS_OK)
        status = operation->type == OPERATION_ADOPT
                     ? adopt(replay, operation, replayed)
                     : piece_load_image(operation->body, replay->memory, &replayed->filter);
    if (status == STATUS_OK) {
        HASH_ADD(hh, replay->filters, stored.id, sizeof(uint64_t), replayed);
        if (!replayed->hh.tbl)
            status = fail_no_memory();
    }
    if (status != STATUS_OK)
        free_filter(replayed);
    return status;
}

static enum status apply_effects(struct replayed *replayed, struct bytes effects)
{
    replayed->stored.n_changes++;
    enum status status = effects_replay(replayed->filter, effects);
    filter_free_retired(replayed->filter);
    return status;
}

static enum status set_expiry(const struct replay *replay, const struct operation *operation,
                              struct replayed *replayed)
{
    struct expiry_body body = {0};
    bool is_date_alone = operation->body.size == sizeof body.at_unix_ms;
    enum status status =
        operation_read_body(operation, &body, is_date_alone ? sizeof body.at_unix_ms : sizeof body);
    uint64_t left_ms = (uint64_t)body.left_ms;
    if (is_date_alone && body.at_unix_ms > replay->head.unix_ms)
        left_ms = (uint64_t)body.at_unix_ms - (uint64_t)replay->head.unix_ms;
    replayed->expires_at_ms = body.at_unix_ms;
    replayed->stored.kept_until_ms = filter_clock_ms() + (int64_t)min_u64(left_ms, INT64_MAX / 2);
    return status;
}

enum status replay_apply(struct replay *replay, const struct operation *operation,
                         uint64_t position)
{
    replay->highest_number = max_u64(replay->highest_number, operation->id);
    struct replayed *replayed;
    HASH_FIND(hh, replay->filters, &operation->id, sizeof(uint64_t), replayed);
    switch (operation->type) {
    case OPERATION_IMAGE:
    case OPERATION_ADOPT:
        return replayed ? fail_with(STATUS_DAMAGED, "a filter is created twice")
                        : add_filter(replay, operation);
    case OPERATION_EFFECTS:
        return replayed && position >= replayed->includes ? apply_effects(replayed, operation->body)
                                                          : STATUS_OK;
    case OPERATION_DROP:
        if (replayed) {
            HASH_DEL(replay->filters, replayed);
            free_filter(replayed);
        }
        return STATUS_OK;
    case OPERATION_RENAME:
        return replayed ? set_name(replayed, operation->name) : STATUS_OK;
    case OPERATION_EXPIRY:
        return replayed ? set_expiry(replay, operation, replayed) : STATUS_OK;
    case OPERATION_FLUSH:
        drop_all(replay);
        return STATUS_OK;
    case OPERATION_INCLUDES:
        return replayed ? operation_read_body(operation, &replayed->includes, sizeof(uint64_t))
                        : STATUS_OK;
    default:
        return fail_with(STATUS_DAMAGED, "an operation has the unknown type %u", operation->type);
    }
}

enum status replay_blame(const struct replay *replay, const struct disk_file *file, uint64_t offset,
                         enum status status)
{
    return replay->file_failed ? status : disk_blame_at(file, offset, status);
}

void replay_free(struct replay *replay)
{
    drop_all(replay);
    buffer_free(&replay->file_numbers);
}
