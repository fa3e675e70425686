/* store.c: opening a data directory, and joining its log to its snapshots. */
#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/compactor.h"
#include "store/incoming.h"
#include "store/recovery.h"

static enum status read_or_create(const struct directory *directory,
                                  const struct store_options *options, struct recovery *recovery,
                                  bool *is_new)
{
    enum status status = recovery_read(recovery, directory, options->memory, options->salvages);
    if (status == STATUS_DAMAGED)
        status_describe("%s. `filterd check` lists what is sound, and --salvage starts on that",
                        status_message());
    *is_new = status == STATUS_NOT_FOUND;
    if (!*is_new)
        return status;
    /* Whoever made the directory may not have synced its name, and may not let us. */
    status = disk_sync_parent(directory->path);
    if (status == STATUS_OK || errno == EACCES)
        status = snapshot_write_first(directory);
    return status == STATUS_OK ? recovery_read(recovery, directory, options->memory, false)
                               : status;
}

static enum status reseal(const struct directory *directory, uint64_t directory_id, uint64_t number)
{
    struct segment segment;
    enum status status = segment_open(&segment, directory, directory_id, number, O_RDWR);
    segment.end = segment.marked;
    if (status == STATUS_OK)
        status = segment_seal(&segment);
    disk_close(&segment.file);
    return status;
}

/* The last daemon may have died with files and names in the page cache alone. What was just read
 * must be durable before any answer rests on it, and before what it replaces is deleted. */
static enum status settle(const struct directory *directory, struct recovery *recovery)
{
    struct segment *segment = &recovery->segment;
    enum status status = disk_sync_parent(segment->file.path);
    if (status == STATUS_OK && segment->number > recovery->replay.head.first_segment &&
        segment->file.size_bytes == SEGMENT_HEADER_BYTES)
        status = reseal(directory, recovery->replay.head.directory_id, segment->number - 1);
    if (status == STATUS_OK)
        status = segment_resume(segment);
    if (status != STATUS_OK)
        return status;
    if (recovery->torn_bytes > 0)
        log_warning("%s: cut a torn tail of %" PRIu64 " bytes, never synced, at offset %" PRIu64,
                    segment->file.path, recovery->torn_bytes, segment->end);
    struct files_in_use in_use = {.first_segment = recovery->replay.head.first_segment,
                                  .first_new_filter = UINT64_MAX,
                                  .filters = recovery->replay.file_numbers};
    directory_sweep(directory, &in_use);
    return STATUS_OK;
}

/* The new log leaves a number out, so that until a snapshot leads to it the old one stays broken:
 * an empty segment must not pass for one that is missing. */
static enum status replace_log(const struct directory *directory, struct recovery *recovery,
                               uint64_t last_segment)
{
    struct snapshot_head *head = &recovery->replay.head;
    struct segment *segment = &recovery->segment;
    uint64_t number = max_u64(last_segment, segment->number) + 2;
    head->directory_id = recovery->has_head ? head->directory_id : disk_unique_number();
    head->position = recovery->position;
    disk_close(&segment->file);
    return segment_start(segment, directory, head->directory_id, number);
}

/* The log goes on in this file, so a link to it would not stay as it was. */
static enum status copy_aside(const struct disk_file *file, const struct path *folder)
{
    char block[64 * KiB], path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", folder->text, strrchr(file->path, '/'));
    struct draft draft;
    enum status status = draft_open(&draft, path, MODE_PRIVATE);
    while (status == STATUS_OK && draft.file.size_bytes < file->size_bytes) {
        size_t size = min_u64(sizeof block, file->size_bytes - draft.file.size_bytes);
        status = disk_read(file, draft.file.size_bytes, block, size);
        if (status == STATUS_OK)
            status = draft_append(&draft, block, size);
    }
    if (status == STATUS_OK)
        status = draft_publish(&draft);
    draft_close(&draft);
    return status;
}

static enum status set_damage_aside(const struct directory *directory, struct recovery *recovery)
{
    struct directory_survey survey;
    struct path folder;
    enum status status = directory_survey(directory, &survey);
    if (status == STATUS_OK)
        status = directory_keep_aside(directory, &folder);
    if (status == STATUS_OK && !recovery->log_is_broken)
        status = copy_aside(&recovery->segment.file, &folder);
    if (status != STATUS_OK)
        return status;
    log_warning("the files are kept as they were in %s", folder.text);
    recovery->replay.highest_number = max_u64(recovery->replay.highest_number, survey.last_filter);
    return recovery->log_is_broken ? replace_log(directory, recovery, survey.last_segment)
                                   : settle(directory, recovery);
}

/* Frees each as it goes, so that the catalog's entries take its place in memory. */
static enum status hand_over(const struct store_catalog *catalog, struct replay *replay, bool lost)
{
    enum status status = STATUS_OK;
    for (struct replayed *each = replay->filters, *next; each && status == STATUS_OK; each = next) {
        next = each->hh.next;
        if (each->stored.lost != lost)
            continue;
        if (lost && each->stored.filed)
            each->stored.filed->file = (struct stored_file){0};
        status = catalog->recovered(catalog->context, &each->stored, each->name,
                                    each->expires_at_ms, each->filter);
        each->filter = NULL;
        replay_drop(replay, each);
    }
    return status;
}

static enum status start_threads(struct store *store, const struct store_options *options,
                                 struct recovery *recovery)
{
    store->directory_id = recovery->replay.head.directory_id;
    store->catalog = options->catalog;
    store->last_number = recovery->replay.highest_number;
    store->has_untold_files = false;
    trail_begin(&store->trail, &recovery->spots);
    enum status status = journal_start(store, options, &recovery->segment, recovery->position);
    if (status != STATUS_OK)
        return status;
    /* An earlier filterd should find a newer format, not damage. But a full disk stops no start. */
    if (recovery->segment.format_version < FORMAT_VERSION &&
        journal_rotate(store->journal, &(struct log_start){0}) != STATUS_OK)
        log_warning("%s", status_message());
    return compactor_start(store, options->snapshot_log_bytes, &recovery->replay.head,
                           recovery->replay.file_bytes);
}

static enum status start(struct store *store, const struct store_options *options)
{
    uint64_t start_ns = clock_monotonic_ns();
    struct recovery recovery;
    struct replay *replay = &recovery.replay;
    bool is_new;
    enum status status = incoming_settle(store);
    if (status != STATUS_OK)
        return status;
    status = read_or_create(&store->directory, options, &recovery, &is_new);
    if (status == STATUS_OK)
        status = replay->found_damage ? set_damage_aside(&store->directory, &recovery)
                                      : settle(&store->directory, &recovery);
    if (status == STATUS_OK)
        status = start_threads(store, options, &recovery);
    unsigned n_filters = HASH_COUNT(replay->filters);
    if (status == STATUS_OK)
        status = hand_over(&options->catalog, replay, false);
    unsigned n_lost = HASH_COUNT(replay->filters);
    if (status == STATUS_OK)
        status = hand_over(&options->catalog, replay, true);
    if (status == STATUS_OK && replay->found_damage) {
        store->was_salvaged = true;
        status = store_snapshot(store);
    }
    /* No write will come to ask for the snapshot that may be the way out. */
    if (status == STATUS_OK && room_is_full(&store->room))
        compactor_note_commit(store->compactor, false, recovery.position);
    recovery_free(&recovery);
    if (status != STATUS_OK)
        return status;

    if (is_new)
        log_info("%s is a new data directory, with no filters", options->path);
    else
        log_info("recovered %u filter%s from %s in %.2f s", n_filters - n_lost,
                 n_filters - n_lost == 1 ? "" : "s", options->path,
                 (double)(clock_monotonic_ns() - start_ns) / 1e9);
    return STATUS_OK;
}

enum status store_open(const struct store_options *options, struct store **out)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return fail_no_memory();
    store->backups.mutex = store->trail.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    rwlock_init(&store->halt_lock);
    enum status status = directory_open(&store->directory, options->path, true);
    if (status == STATUS_OK)
        status = start(store, options);
    if (status == STATUS_OK)
        *out = store;
    else
        store_close(store);
    return status;
}

static void set_halted(struct store *store, bool is_halted)
{
    rwlock_write(&store->halt_lock);
    store->is_halted = is_halted;
    rwlock_end_write(&store->halt_lock);
}

enum status store_halt(struct store *store)
{
    set_halted(store, true);
    compactor_stop(store->compactor);
    return store->journal ? journal_stop(store->journal) : STATUS_OK;
}

enum status store_reload(struct store *store, const struct store_options *options)
{
    enum status status = start(store, options);
    if (status == STATUS_OK)
        set_halted(store, false);
    return status;
}

enum status store_close(struct store *store)
{
    if (!store)
        return STATUS_OK;
    enum status status = store_halt(store);
    free(store->compactor);
    journal_free(store->journal);
    buffer_free(&store->trail.spots);
    buffer_free(&store->trail.adopted);
    directory_close(&store->directory);
    free(store);
    return status;
}

bool store_was_salvaged(const struct store *store)
{
    return store->was_salvaged;
}

const char *store_path(const struct store *store)
{
    return store->directory.path;
}

void store_enrol(struct store *store, struct stored *out)
{
    *out = (struct stored){.id = ++store->last_number};
}

enum status store_enrol_as(struct store *store, uint64_t id, struct stored *out)
{
    if (id > INT64_MAX)
        return fail_with(STATUS_DAMAGED, "a filter has an impossible id");
    *out = (struct stored){.id = id};
    uint64_t last = store->last_number;
    while (last < id && !atomic_compare_exchange_weak(&store->last_number, &last, id))
        ;
    return STATUS_OK;
}

/* Gives a bit for each type of operation, and tells the trail of the files. */
static unsigned survey(struct store *store, struct bytes commit)
{
    unsigned types = 0;
    struct operation operation;
    while (commit.size > 0 && operation_take(&commit, &operation) == STATUS_OK) {
        types |= 1U << operation.type;
        if (operation.type == OPERATION_ADOPT)
            trail_note_file(&store->trail, load_u64(operation.body.data));
    }
    return types;
}

uint64_t store_append(struct store *store, struct buffer *commit)
{
    unsigned types = survey(store, buffer_bytes(commit));
    uint64_t position = journal_append(store->journal, commit);
    if (types & 1U << OPERATION_ADOPT)
        trail_place_files(&store->trail, position);
    compactor_note_commit(store->compactor, types & (1U << OPERATION_DROP | 1U << OPERATION_FLUSH),
                          position);
    return position;
}

enum durability store_durability(struct store *store, uint64_t position)
{
    return position >= FIRST_TICKET ? compactor_outcome(store->compactor, position)
                                    : journal_durability(store->journal, position);
}

void store_stats(struct store *store, struct store_stats *out)
{
    journal_stats(store->journal, out);
    compactor_stats(store->compactor, out);
}

bool store_was_used(const char *path)
{
    struct directory directory = {0};
    bool was_used = false;
    snprintf(directory.path, sizeof directory.path, "%s", path);
    return recovery_was_used(&directory, &was_used) == STATUS_OK && was_used;
}

static void report_on(const struct recovery *recovery, struct store_report *report)
{
    const struct replay *replay = &recovery->replay;
    report->is_damaged = replay->found_damage;
    report->log_bytes = recovery->position - min_u64(replay->head.position, recovery->position);
    report->torn_bytes = recovery->torn_bytes;
    report->n_filters = report->n_lost = 0;
    for (const struct replayed *each = replay->filters; each; each = each->hh.next)
        ++*(each->stored.lost ? &report->n_lost : &report->n_filters);
    if (!report->visit || (!report->is_damaged && report->n_lost == 0))
        return;
    for (const struct replayed *each = replay->filters; each; each = each->hh.next) {
        uint64_t number = stored_file(&each->stored).number;
        struct path file = directory_path(replay->directory, ROLE_FILTER, number);
        report->visit(each->name, each->stored.lost, number ? file.text : NULL);
    }
}

enum status store_check(const char *path, struct filter_memory memory, struct store_report *report)
{
    struct directory directory;
    enum status status = directory_open(&directory, path, false);
    if (status == STATUS_OK) {
        struct recovery recovery;
        status = recovery_read(&recovery, &directory, memory, true);
        if (status == STATUS_OK)
            report_on(&recovery, report);
        recovery_free(&recovery);
    }
    directory_close(&directory);
    return status;
}
