/* commit.c: one operation for each kind of change. */
#include "store/commit.h"

#include <stdlib.h>

#include "store/operation.h"
#include "store/piece.h"
#include "store/store.h"

enum status stored_make_filed(struct stored *stored)
{
    if (!stored->filed)
        stored->filed = calloc(1, sizeof *stored->filed);
    return stored->filed ? STATUS_OK : fail_no_memory();
}

enum status commit_add_create(struct buffer *commit, const struct stored *stored, struct bytes name,
                              const struct filter *filter)
{
    size_t mark = commit->size;
    enum status status = operation_append(
        commit, (struct operation){.type = OPERATION_IMAGE, .id = stored->id, .name = name});
    size_t piece_start = commit->size;
    if (status == STATUS_OK)
        status = piece_copy(filter, NULL, PLACE_DESCRIPTION, commit);
    if (status != STATUS_OK) {
        commit->size = mark;
        return status;
    }
    piece_seal(commit, piece_start);
    operation_extend_body(commit, mark);
    return STATUS_OK;
}

enum status commit_add_adopt(struct buffer *commit, const struct stored *stored, struct bytes name)
{
    struct adopt_body body = {stored->filed->file.number, stored->filed->file.checksum};
    return operation_append(
        commit, (struct operation){OPERATION_ADOPT, stored->id, name, OPERATION_BODY(body)});
}

static enum status append_drop(struct buffer *commit, struct operation operation)
{
    enum room_use use = room_use(ROOM_FOR_DROPS);
    enum status status = operation_append(commit, operation);
    room_use(use);
    return status;
}

enum status commit_add_drop(struct buffer *commit, const struct stored *stored)
{
    return append_drop(commit, (struct operation){.type = OPERATION_DROP, .id = stored->id});
}

enum status commit_add_rename(struct buffer *commit, const struct stored *stored, struct bytes name)
{
    return operation_append(
        commit, (struct operation){.type = OPERATION_RENAME, .id = stored->id, .name = name});
}

enum status commit_add_expiry(struct buffer *commit, const struct stored *stored,
                              int64_t expires_at_ms)
{
    int64_t now_ms = filter_clock_ms();
    struct expiry_body body = {expires_at_ms,
                               stored->kept_until_ms > now_ms ? stored->kept_until_ms - now_ms : 0};
    return operation_append(
        commit, (struct operation){OPERATION_EXPIRY, stored->id, .body = OPERATION_BODY(body)});
}

enum status commit_add_flush(struct buffer *commit)
{
    return append_drop(commit, (struct operation){.type = OPERATION_FLUSH});
}

enum status commit_begin_effects(struct buffer *commit, const struct stored *stored, size_t *mark)
{
    *mark = commit->size;
    return operation_append(commit,
                            (struct operation){.type = OPERATION_EFFECTS, .id = stored->id});
}

struct bytes commit_end_effects(struct buffer *commit, struct stored *stored, size_t mark)
{
    struct bytes effects = bytes_after(buffer_bytes(commit), mark + OPERATION_HEADER_BYTES);
    if (effects.size == 0) {
        commit->size = mark;
    } else {
        operation_extend_body(commit, mark);
        if (stored->filed)
            stored->filed->n_changes++;
    }
    return effects;
}
