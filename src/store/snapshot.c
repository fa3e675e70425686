/* snapshot.c: walking the catalog, and writing each filter out as it passes. */
#include "store/snapshot.h"

#include <stdlib.h>

#include "base/clock.h"
#include "store/backup.h"
#include "store/frame.h"
#include "store/preamble.h"

/* A damaged frame takes all its filters with it, so frames are about a disk's block. */
#define FRAME_BYTES (4 * KiB)
#define WRITE_BYTES MiB

typedef enum status visit_fn(void *state, const struct snapshot_item *item);

struct snapshot_list {
    struct journal *journal;
    visit_fn *visit;
    void *state;
    uint64_t *position; /* gets the one at which the walk begins, unless it is NULL */
};

void snapshot_list_begin(struct snapshot_list *list)
{
    if (list->position)
        *list->position = journal_position(list->journal);
}

enum status snapshot_list_add(struct snapshot_list *list, const struct snapshot_item *item)
{
    return list->visit(list->state, item);
}

static enum status walk(const struct store *store, struct snapshot_list list)
{
    list.journal = store->journal;
    return store->catalog.list(store->catalog.context, &list);
}

/* Needs the filter's lock. */
static uint64_t filter_bytes(const struct filter *filter)
{
    struct filter_stats stats;
    filter_stats(filter, &stats);
    return stats.host_bytes;
}

static bool file_is_current(const struct stored_file *file, uint64_t n_changes)
{
    return file->number != 0 && file->n_changes == n_changes;
}

static enum status add_sizes(void *state, const struct snapshot_item *item)
{
    struct snapshot_sizes *sizes = state;
    const struct stored *stored = item->stored;
    rwlock_read(item->lock);
    uint64_t size_bytes = filter_bytes(item->filter);
    if (size_bytes <= SNAPSHOT_SMALL_FILTER_BYTES || !stored->filed ||
        !file_is_current(&stored->filed->file, stored->filed->n_changes))
        sizes->to_write_bytes += size_bytes;
    rwlock_end_read(item->lock);
    sizes->file_bytes += stored_file(stored).size_bytes;
    return STATUS_OK;
}

enum status snapshot_estimate(struct store *store, struct snapshot_sizes *out)
{
    *out = (struct snapshot_sizes){0};
    return walk(store, (struct snapshot_list){.visit = add_sizes, .state = out});
}

static enum status add_file_number(void *numbers, const struct snapshot_item *item)
{
    if (stored_file(item->stored).number != 0)
        buffer_append(numbers, &item->stored->filed->file.number, sizeof(uint64_t));
    return STATUS_OK;
}

static void sweep(struct store *store, struct files_in_use *in_use)
{
    trail_spare(store, journal_position(store->journal), in_use);
    in_use->spares = backups_spare;
    in_use->context = store;
    directory_sweep(&store->directory, in_use);
}

void snapshot_delete_dead_files(struct store *store, uint64_t first_new_file)
{
    struct files_in_use in_use = {.first_new_filter = first_new_file, .keeps_drafts = true};
    struct snapshot_list list = {.visit = add_file_number, .state = &in_use.filters};
    if (!store->has_untold_files && directory_check_in_place(&store->directory) == STATUS_OK &&
        walk(store, list) == STATUS_OK &&
        journal_sync(store->journal, journal_position(store->journal)) == STATUS_OK)
        sweep(store, &in_use);
    buffer_free(&in_use.filters);
}

enum status snapshot_save_filter(const struct directory *directory,
                                 const struct image_writer *image, struct stored_file *file)
{
    enum status status = directory_check_in_place(directory);
    if (status != STATUS_OK)
        return status;
    struct piece_writer writer;
    struct path path = directory_path(directory, ROLE_FILTER, file->number);
    status = image_writer_save(image, path.text, MODE_PRIVATE, &writer);
    file->checksum = writer.sum;
    file->size_bytes = writer.draft.file.size_bytes;
    file->stamp = status == STATUS_OK ? disk_stamp(path.text) : 0;
    return status;
}

/* ---- The snapshot file: a preamble, then frames of operations ---- */

struct snapshot_file {
    struct snapshot_head *head;
    struct draft draft;
    struct buffer bundle; /* operations for the next frame */
    struct buffer frames; /* not yet written */
    bool is_renamed;
};

/* A bundle is at most FRAME_BYTES and one small filter, which a single frame holds. */
static enum status file_end_frame(struct snapshot_file *file, size_t min_write_bytes)
{
    struct buffer *bundle = &file->bundle, *frames = &file->frames;
    uint64_t offset = file->draft.file.size_bytes + frames->size;
    char *frame = buffer_extend(frames, FRAME_HEADER_BYTES + bundle->size);
    if (!frame)
        return STATUS_NO_MEMORY;
    memcpy(frame + FRAME_HEADER_BYTES, bundle->data, bundle->size);
    frame_seal(frame, bundle->size, false, 0, offset);
    bundle->size = 0;
    if (frames->size < min_write_bytes)
        return STATUS_OK;
    enum status status = draft_append(&file->draft, frames->data, frames->size);
    frames->size = 0;
    return status;
}

/* The log cannot be read without the head, so that has a frame to itself. It waits for what
 * follows it, since its position is known only once the walk has begun. */
static enum status file_ensure_head(struct snapshot_file *file)
{
    if (file->draft.file.size_bytes + file->frames.size > 0)
        return STATUS_OK;
    char *preamble = buffer_extend(&file->frames, PREAMBLE_BYTES);
    if (!preamble)
        return STATUS_NO_MEMORY;
    preamble_write(PREAMBLE_SNAPSHOT, preamble);
    enum status status = operation_append(
        &file->bundle, (struct operation){OPERATION_HEAD, .body = OPERATION_BODY(*file->head)});
    return status == STATUS_OK ? file_end_frame(file, WRITE_BYTES) : status;
}

static enum status file_open(struct snapshot_file *file, const struct directory *directory)
{
    return draft_open(&file->draft, directory_path(directory, ROLE_SNAPSHOT, 0).text, MODE_PRIVATE);
}

static enum status file_publish(struct snapshot_file *file, uint64_t synced_position)
{
    struct operation end = {OPERATION_END, .body = OPERATION_BODY(synced_position)};
    enum status status = file_ensure_head(file);
    if (status == STATUS_OK)
        status = operation_append(&file->bundle, end);
    if (status == STATUS_OK)
        status = file_end_frame(file, 0);
    if (status == STATUS_OK)
        status = draft_publish(&file->draft);
    file->is_renamed = file->draft.file.fd < 0;
    return status;
}

static void file_close(struct snapshot_file *file)
{
    draft_close(&file->draft);
    buffer_free(&file->bundle);
    buffer_free(&file->frames);
}

enum status snapshot_write_first(const struct directory *directory)
{
    struct snapshot_head head = {
        .directory_id = disk_unique_number(), .first_segment = 1, .unix_ms = clock_unix_ms()};
    struct snapshot_file file = {&head, .draft.file.fd = -1};
    enum status status = segment_create(directory, head.directory_id, head.first_segment);
    if (status == STATUS_OK)
        status = file_open(&file, directory);
    if (status == STATUS_OK)
        status = file_publish(&file, 0);
    file_close(&file);
    return status;
}

/* ---- Filters ---- */

/* What a filter's `stored_file()` becomes once the snapshot is published. */
struct new_file {
    uint64_t id;
    struct stored_file file;
};

struct writing {
    struct store *store;
    struct snapshot_file file;
    struct buffer new_files;
    struct files_in_use in_use;
    uint64_t file_bytes;
};

static enum status append_image(struct writing *writing, const struct snapshot_item *item)
{
    struct buffer *bundle = &writing->file.bundle;
    size_t mark = bundle->size;
    bool lost = item->stored->lost;
    enum status status =
        operation_append(bundle, (struct operation){lost ? OPERATION_LOST : OPERATION_IMAGE,
                                                    item->stored->id, .name = item->name});
    struct image_writer image = {item->filter, .abandoned = &writing->store->abandoned};
    if (status == STATUS_OK && !lost)
        status = image_writer_append(&image, bundle);
    if (status == STATUS_OK)
        operation_extend_body(bundle, mark);
    return status;
}

/* Gives `copy` the filter's file if that is current and as we left it, and else a new one. */
static enum status provide_file(struct store *store, const struct snapshot_item *item,
                                struct filed *copy)
{
    struct stored_file *file = &copy->file;
    *file = stored_file(item->stored);
    struct path path = directory_path(&store->directory, ROLE_FILTER, file->number);
    if (file_is_current(file, copy->n_changes) && file->stamp != 0 &&
        file->stamp == disk_stamp(path.text))
        return STATUS_OK;
    *file = (struct stored_file){.number = ++store->last_number, .n_changes = copy->n_changes};
    struct image_writer image = {item->filter, item->lock, &store->abandoned, item->dropped};
    return snapshot_save_filter(&store->directory, &image, file);
}

static enum status append_filter(struct writing *writing, const struct snapshot_item *item,
                                 struct stored *copy)
{
    enum status status = STATUS_OK;
    /* Writers log under this lock, so the filter now has exactly the effects before `includes`. */
    rwlock_read(item->lock);
    uint64_t includes = journal_position(writing->store->journal);
    bool is_small = filter_bytes(item->filter) <= SNAPSHOT_SMALL_FILTER_BYTES;
    if (*item->dropped)
        status = STATUS_NOT_FOUND;
    else if (is_small)
        status = append_image(writing, item);
    else if ((status = stored_make_filed(item->stored)) == STATUS_OK)
        copy->filed->n_changes = item->stored->filed->n_changes;
    rwlock_end_read(item->lock);

    struct buffer *bundle = &writing->file.bundle;
    if (status == STATUS_OK && !is_small)
        status = provide_file(writing->store, item, copy->filed);
    if (status == STATUS_OK && !is_small)
        status = commit_add_adopt(bundle, copy, item->name);
    if (status == STATUS_OK && item->expires_at_ms != 0)
        status = commit_add_expiry(bundle, copy, item->expires_at_ms);
    if (status == STATUS_OK)
        status = operation_append(bundle, (struct operation){OPERATION_INCLUDES, copy->id,
                                                             .body = OPERATION_BODY(includes)});
    return status;
}

static enum status write_filter(void *state, const struct snapshot_item *item)
{
    struct writing *writing = state;
    struct filed filed = {0};
    struct stored copy = {item->stored->id, .kept_until_ms = item->kept_until_ms, .filed = &filed};
    enum status status = buffer_reserve(&writing->new_files, sizeof(struct new_file))
                             ? file_ensure_head(&writing->file)
                             : STATUS_NO_MEMORY;
    if (status == STATUS_OK)
        status = append_filter(writing, item, &copy);
    if (status == STATUS_NOT_FOUND) /* the log has the drop */
        return STATUS_OK;
    if (filed.file.number != stored_file(item->stored).number)
        buffer_append(&writing->new_files, &(struct new_file){copy.id, filed.file},
                      sizeof(struct new_file));
    if (filed.file.number != 0)
        buffer_append(&writing->in_use.filters, &filed.file.number, sizeof filed.file.number);
    writing->file_bytes += filed.file.size_bytes;
    if (status == STATUS_OK && writing->file.bundle.size >= FRAME_BYTES)
        status = file_end_frame(&writing->file, WRITE_BYTES);
    return status;
}

static enum status write_filters(struct writing *writing)
{
    struct store *store = writing->store;
    struct snapshot_list list = {
        .visit = write_filter, .state = writing, .position = &writing->file.head->position};
    enum status status = walk(store, list);
    if (status != STATUS_OK)
        return status;
    /* The copies may hold part of any write up to now, which only the log can complete. */
    uint64_t end = journal_position(store->journal);
    status = journal_sync(store->journal, end);
    if (status == STATUS_OK && store->abandoned)
        status = fail_with(STATUS_BUSY, "abandoned");
    return status == STATUS_OK ? file_publish(&writing->file, end) : status;
}

static size_t n_new_files(const struct writing *writing)
{
    return writing->new_files.size / sizeof(struct new_file);
}

/* Failed attempts must not fill the disk that the log needs. */
static void delete_new_files(const struct writing *writing)
{
    const struct new_file *new_files = (const void *)writing->new_files.data;
    for (size_t i = 0; i < n_new_files(writing); i++)
        if (new_files[i].file.number != 0)
            disk_delete(
                directory_path(&writing->store->directory, ROLE_FILTER, new_files[i].file.number)
                    .text);
}

static enum status tell_of_file(void *state, const struct snapshot_item *item)
{
    const struct writing *writing = state;
    const struct new_file *found =
        bsearch(&(uint64_t){item->stored->id}, writing->new_files.data, n_new_files(writing),
                sizeof *found, compare_leading_u64);
    if (found && found->file.number != 0 && item->stored->filed) {
        item->stored->filed->file = found->file;
    } else if (found) {
        rwlock_read(item->lock);
        free(item->stored->filed);
        item->stored->filed = NULL;
        rwlock_end_read(item->lock);
    }
    return STATUS_OK;
}

/* A filter that is not told has its file written again by the next snapshot. */
static enum status commit_files(struct writing *writing)
{
    if (n_new_files(writing) == 0)
        return STATUS_OK;
    qsort(writing->new_files.data, n_new_files(writing), sizeof(struct new_file),
          compare_leading_u64);
    return walk(writing->store, (struct snapshot_list){.visit = tell_of_file, .state = writing});
}

enum status snapshot_write(struct store *store, uint64_t first_new_file, struct snapshot_head *head,
                           uint64_t *file_bytes)
{
    struct log_start start = {0};
    enum status status = directory_check_in_place(&store->directory);
    if (status == STATUS_OK)
        status = journal_lend_room(store->journal, true);
    if (status == STATUS_OK)
        status = journal_rotate(store->journal, &start);
    *head = (struct snapshot_head){store->directory_id, start.segment, start.position,
                                   .unix_ms = clock_unix_ms()};
    struct writing writing = {store, .file = {head, .draft.file.fd = -1},
                              .in_use = {start.segment, first_new_file, .keeps_drafts = true}};
    if (status == STATUS_OK)
        status = file_open(&writing.file, &store->directory);
    if (status == STATUS_OK)
        status = write_filters(&writing);

    char cause[STATUS_MESSAGE_BYTES];
    memcpy(cause, status_message(), sizeof cause);
    if (status != STATUS_OK && writing.file.is_renamed) /* a restart may find either snapshot */
        store->has_untold_files = true;
    else if (status != STATUS_OK)
        delete_new_files(&writing);
    file_close(&writing.file);
    if (status == STATUS_OK) {
        store->has_untold_files = commit_files(&writing) != STATUS_OK;
        sweep(store, &writing.in_use);
    }
    journal_lend_room(store->journal, false);
    status_describe("%s", cause);
    *file_bytes = writing.file_bytes;
    buffer_free(&writing.new_files);
    buffer_free(&writing.in_use.filters);
    return status;
}
