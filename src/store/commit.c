/* commit.c: one operation for each kind of change. */
#include "store/commit.h"

#include "store/operation.h"
#include "store/piece.h"
#include "store/room.h"

enum status record_create(struct buffer *record, const struct stored *stored, struct bytes name,
                          const struct filter *filter)
{
    size_t mark = record->size;
    enum status status = operation_append(
        record, (struct operation){.type = OPERATION_IMAGE, .id = stored->id, .name = name});
    size_t piece_start = record->size;
    if (status == STATUS_OK)
        status = piece_copy(filter, NULL, PLACE_DESCRIPTION, record);
    if (status != STATUS_OK) {
        record->size = mark;
        return status;
    }
    piece_seal(record, piece_start);
    operation_extend_body(record, mark);
    return STATUS_OK;
}

enum status record_adopt(struct buffer *record, const struct stored *stored, struct bytes name)
{
    struct adopt_body body = {stored->file.number, stored->file.checksum};
    return operation_append(
        record, (struct operation){OPERATION_ADOPT, stored->id, name, OPERATION_BODY(body)});
}

static enum status append_drop(struct buffer *record, struct operation operation)
{
    enum room_use use = room_use(ROOM_FOR_DROPS);
    enum status status = operation_append(record, operation);
    room_use(use);
    return status;
}

enum status record_drop(struct buffer *record, const struct stored *stored)
{
    return append_drop(record, (struct operation){.type = OPERATION_DROP, .id = stored->id});
}

enum status record_rename(struct buffer *record, const struct stored *stored, struct bytes name)
{
    return operation_append(
        record, (struct operation){.type = OPERATION_RENAME, .id = stored->id, .name = name});
}

enum status record_expiry(struct buffer *record, const struct stored *stored, int64_t expires_at_ms)
{
    int64_t now_ms = filter_clock_ms();
    struct expiry_body body = {expires_at_ms,
                               stored->kept_until_ms > now_ms ? stored->kept_until_ms - now_ms : 0};
    return operation_append(
        record, (struct operation){OPERATION_EXPIRY, stored->id, .body = OPERATION_BODY(body)});
}

enum status record_flush(struct buffer *record)
{
    return append_drop(record, (struct operation){.type = OPERATION_FLUSH});
}

enum status record_begin_effects(struct buffer *record, const struct stored *stored, size_t *mark)
{
    *mark = record->size;
    return operation_append(record,
                            (struct operation){.type = OPERATION_EFFECTS, .id = stored->id});
}

struct bytes record_end_effects(struct buffer *record, struct stored *stored, size_t mark)
{
    struct bytes effects = bytes_after(buffer_bytes(record), mark + OPERATION_HEADER_BYTES);
    if (effects.size == 0) {
        record->size = mark;
    } else {
        operation_extend_body(record, mark);
        stored->n_changes++;
    }
    return effects;
}
