/* replay.c: applying operations to a table of filters by id. */
#include "store/replay.h"

#include <unistd.h>

#include "base/heap.h"
#include "base/log.h"
#include "filter/effects.h"
#include "store/piece_file.h"
#include "store/store.h"

enum { UNKNOWN_NAMES_ID = 0 }; /* no filter is given this one */

static struct replayed *find(const struct replay *replay, uint64_t id)
{
    struct replayed *replayed;
    HASH_FIND(hh, replay->filters, &id, sizeof id, replayed);
    return replayed;
}

static void free_filter(struct replayed *replayed)
{
    filter_free(replayed->filter);
    free(replayed->stored.filed);
    heap_free((void *)replayed->name.data, replayed->name.size);
    heap_free(replayed, sizeof *replayed);
}

void replay_drop(struct replay *replay, struct replayed *replayed)
{
    HASH_DEL(replay->filters, replayed);
    free_filter(replayed);
}

static void drop_all(struct replay *replay)
{
    while (replay->filters)
        replay_drop(replay, replay->filters);
}

/* ---- Listing ---- */

static enum status set_name(struct replayed *replayed, struct bytes name)
{
    if (name.size > HEAP_MAX_BYTES)
        return fail_with(STATUS_DAMAGED, "a name has an impossible length");
    char *copy = heap_alloc(name.size);
    if (!copy)
        return fail_no_memory();
    heap_free((void *)replayed->name.data, replayed->name.size);
    replayed->name = (struct bytes){memcpy(copy, name.data, name.size), name.size};
    return STATUS_OK;
}

static enum status set_expiry(const struct replay *replay, const struct operation *operation,
                              struct replayed *replayed)
{
    struct expiry_body body;
    enum status status = operation_read_expiry(operation, replay->head.unix_ms, &body);
    replayed->expires_at_ms = body.at_unix_ms;
    replayed->stored.kept_until_ms = filter_clock_ms() + body.left_ms;
    return status;
}

static enum status add_filter(struct replay *replay, const struct operation *operation,
                              uint64_t body_offset)
{
    struct adopt_body file = {0};
    enum status status = operation->type == OPERATION_ADOPT
                             ? operation_read_body(operation, &file, sizeof file)
                             : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    if (operation->id > INT64_MAX)
        return fail_with(STATUS_DAMAGED, "a filter has an impossible id");
    struct replayed *replayed = heap_alloc(sizeof *replayed);
    if (!replayed)
        return fail_no_memory();
    replay->highest_number = max_u64(replay->highest_number, file.file_number);
    replayed->id = operation->id;
    replayed->stored =
        (struct stored){.id = operation->id, .lost = operation->type == OPERATION_LOST};
    replayed->image_offset = body_offset;
    replayed->image_bytes = operation->body.size;
    status = set_name(replayed, operation->name);
    if (status == STATUS_OK && file.file_number != 0 &&
        (status = stored_make_filed(&replayed->stored)) == STATUS_OK)
        replayed->stored.filed->file =
            (struct stored_file){file.file_number, .checksum = file.checksum};
    if (status == STATUS_OK) {
        HASH_ADD(hh, replay->filters, id, sizeof(uint64_t), replayed);
        if (!replayed->hh.tbl)
            status = fail_no_memory();
    }
    if (status != STATUS_OK)
        free_filter(replayed);
    return status;
}

enum status replay_list(struct replay *replay, const struct operation *operation,
                        uint64_t body_offset)
{
    replay->highest_number = max_u64(replay->highest_number, operation->id);
    struct replayed *replayed = find(replay, operation->id);
    switch (operation->type) {
    case OPERATION_IMAGE:
    case OPERATION_ADOPT:
    case OPERATION_LOST:
        return replayed ? fail_with(STATUS_DAMAGED, "a filter is created twice")
                        : add_filter(replay, operation, body_offset);
    case OPERATION_EFFECTS:
        return STATUS_OK;
    case OPERATION_DROP:
        if (replayed)
            replay_drop(replay, replayed);
        return STATUS_OK;
    case OPERATION_RENAME:
        return replayed ? set_name(replayed, operation->name) : STATUS_OK;
    case OPERATION_EXPIRY:
        return replayed ? set_expiry(replay, operation, replayed) : STATUS_OK;
    case OPERATION_FLUSH:
        drop_all(replay);
        replay->hides_names = false;
        return STATUS_OK;
    case OPERATION_INCLUDES:
        return replayed ? operation_read_body(operation, &replayed->includes, sizeof(uint64_t))
                        : STATUS_OK;
    default:
        return fail_with(STATUS_DAMAGED, "an operation has the unknown type %u", operation->type);
    }
}

/* A primary that restarts may give an id again, while its replica's log still has the first use. */
enum status replay_list_logged(struct replay *replay, const struct operation *operation,
                               uint64_t position)
{
    if (operation_frees_filters(operation))
        gather_settle(&replay->gather);
    enum status status = replay_list(replay, operation, 0);
    if (status == STATUS_OK &&
        (operation->type == OPERATION_IMAGE || operation->type == OPERATION_ADOPT))
        find(replay, operation->id)->includes = position;
    return status;
}

/* ---- Damage ---- */

bool replay_survives(struct replay *replay, enum status status)
{
    if (!replay->salvages || status != STATUS_DAMAGED)
        return false;
    log_warning("%s", status_message());
    replay->found_damage = true;
    return true;
}

enum status replay_foreign_as_damage(enum preamble_kind kind, const struct disk_file *file,
                                     enum status status)
{
    char ours[PREAMBLE_BYTES], magic[8] = {0};
    if (status != STATUS_UNSUPPORTED)
        return status;
    preamble_write(kind, ours);
    bool is_newer =
        pread(file->fd, magic, sizeof magic, 0) < 0 || !memcmp(magic, ours, sizeof magic);
    return is_newer ? status : STATUS_DAMAGED;
}

void replay_note_gap(struct replay *replay, bool is_in_log)
{
    for (struct replayed *each = replay->filters; each && is_in_log; each = each->hh.next) {
        each->stored.lost = true;
        each->expires_at_ms = 0;
    }
    replay->hides_names = true;
}

/* Comes last, since the log may drop the marker of an earlier salvage, or give it an expiry. */
static enum status mark_unknown_names(struct replay *replay)
{
    struct replayed *earlier = find(replay, UNKNOWN_NAMES_ID);
    if (earlier)
        replay_drop(replay, earlier);
    struct operation unknown = {OPERATION_LOST, UNKNOWN_NAMES_ID,
                                .name = bytes_of(STORE_UNKNOWN_NAMES)};
    return replay_list(replay, &unknown, 0);
}

/* Of a filter that was loaded, and that the log does not drop. */
static void note_file(struct replay *replay, const struct replayed *replayed)
{
    if (!replayed->filter || !replayed->stored.filed)
        return;
    const struct stored_file *file = &replayed->stored.filed->file;
    replay->file_bytes += file->size_bytes;
    buffer_append(&replay->file_numbers, &file->number, sizeof file->number);
}

/* Passes on a failure that is this filter's alone, unless it can be lost instead. */
static enum status lose_if_damaged(struct replay *replay, struct replayed *replayed,
                                   enum status status)
{
    if (!replay_survives(replay, status))
        return status;
    gather_settle(&replay->gather);
    note_file(replay, replayed);
    filter_free(replayed->filter);
    replayed->filter = NULL;
    replayed->stored.lost = true;
    free(replayed->stored.filed);
    replayed->stored.filed = NULL;
    return STATUS_OK;
}

/* ---- Loading ---- */

static enum status load_file(struct replay *replay, struct replayed *replayed)
{
    struct stored_file *file = &replayed->stored.filed->file;
    struct path path = directory_path(replay->directory, ROLE_FILTER, file->number);
    struct piece_reader reader;
    enum status status = piece_reader_open(&reader, path.text);
    status = replay_foreign_as_damage(PREAMBLE_FILTER, &reader.file, status);
    if (status == STATUS_NOT_FOUND)
        status = fail_with(STATUS_DAMAGED, "%s is missing", path.text);
    if (status == STATUS_OK && reader.expected_sum != file->checksum)
        status = disk_blame_at(
            &reader.file, reader.file.size_bytes - PIECE_FILE_TRAILER_BYTES,
            fail_with(STATUS_DAMAGED, "it is not the file that was stored under this name"));
    reader.is_read_once = true;
    if (status == STATUS_OK)
        status = piece_reader_load(&reader, replay->memory, &replayed->filter);
    file->size_bytes = reader.file.size_bytes;
    piece_reader_close(&reader);
    if (status == STATUS_OK)
        file->stamp = disk_stamp(path.text);
    return status;
}

static enum status load_image(struct replay *replay, struct replayed *replayed)
{
    replay->image.size = 0;
    char *image = buffer_extend(&replay->image, replayed->image_bytes);
    enum status status =
        image ? disk_read(&replay->snapshot, replayed->image_offset, image, replayed->image_bytes)
              : STATUS_NO_MEMORY;
    if (status != STATUS_OK)
        return status;
    return disk_blame_at(
        &replay->snapshot, replayed->image_offset,
        piece_load_image(buffer_bytes(&replay->image), replay->memory, &replayed->filter));
}

static enum status load(struct replay *replay, struct replayed *replayed)
{
    if (replayed->filter || replayed->stored.lost)
        return STATUS_OK;
    enum status status =
        replayed->stored.filed ? load_file(replay, replayed) : load_image(replay, replayed);
    status = lose_if_damaged(replay, replayed, status);
    replay->is_blamed = status != STATUS_OK;
    return status;
}

static enum status apply_effects(struct replay *replay, struct replayed *replayed,
                                 struct bytes effects)
{
    enum status status = load(replay, replayed);
    if (status != STATUS_OK || replayed->stored.lost)
        return status;
    if (replayed->stored.filed)
        replayed->stored.filed->n_changes++;
    return effects_apply(replayed->filter, effects, &replay->gather, false);
}

enum status replay_apply(struct replay *replay, const struct operation *operation,
                         uint64_t position)
{
    struct replayed *replayed = find(replay, operation->id);
    enum status status = STATUS_OK;
    if (!replayed || replayed->stored.lost || position < replayed->includes)
        return status;
    if (operation->type == OPERATION_IMAGE && !replayed->filter)
        status = piece_load_image(operation->body, replay->memory, &replayed->filter);
    else if (operation->type == OPERATION_EFFECTS)
        status = apply_effects(replay, replayed, operation->body);
    return lose_if_damaged(replay, replayed, status);
}

enum status replay_load_rest(struct replay *replay)
{
    static const struct filter_spec placeholder = {.capacity = 1, .error_rate = 0.1};
    gather_free(&replay->gather);
    enum status status = replay->hides_names ? mark_unknown_names(replay) : STATUS_OK;
    for (struct replayed *each = replay->filters; each && status == STATUS_OK;
         each = each->hh.next) {
        status = load(replay, each);
        note_file(replay, each);
        if (status == STATUS_OK && each->stored.lost)
            status = filter_new(&placeholder, replay->memory, &each->filter);
    }
    return status == STATUS_OK && replay->file_numbers.failed ? STATUS_NO_MEMORY : status;
}

enum status replay_blame(const struct replay *replay, const struct disk_file *file, uint64_t offset,
                         enum status status)
{
    return replay->is_blamed ? status : disk_blame_at(file, offset, status);
}

void replay_free(struct replay *replay)
{
    gather_free(&replay->gather);
    drop_all(replay);
    disk_close(&replay->snapshot);
    buffer_free(&replay->file_numbers);
    buffer_free(&replay->image);
}
