/* store.c: opening a data directory, and joining its log to its snapshots. */
#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "store/compactor.h"
#include "store/recovery.h"

#define FIRST_TICKET (UINT64_C(1) << 63)

struct store {
    struct directory directory;
    struct snapshot_context context;
    struct compactor *compactor;
};

static enum status read_or_create(const struct directory *directory, struct filter_memory memory,
                                  struct recovery *recovery)
{
    enum status status = recovery_read(recovery, directory, memory, O_RDWR);
    if (status != STATUS_NOT_FOUND)
        return status;
    /* Whoever made the directory may not have synced its name, and may not let us. */
    status = disk_sync_parent(directory->path);
    if (status == STATUS_OK || errno == EACCES)
        status = snapshot_write_first(directory);
    return status == STATUS_OK ? recovery_read(recovery, directory, memory, O_RDWR) : status;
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

static enum status hand_over(const struct store_catalog *catalog, struct replayed *replayed)
{
    enum status status = STATUS_OK;
    for (; replayed && status == STATUS_OK; replayed = replayed->hh.next) {
        status =
            catalog->recovered(catalog->context, &replayed->stored, buffer_bytes(&replayed->name),
                               replayed->expires_at_ms, replayed->filter);
        replayed->filter = NULL;
    }
    return status;
}

static enum status start(struct store *store, const struct store_options *options)
{
    struct snapshot_context *context = &store->context;
    struct recovery recovery;
    enum status status = read_or_create(&store->directory, options->memory, &recovery);
    if (status == STATUS_OK)
        status = settle(&store->directory, &recovery);
    context->directory = &store->directory;
    context->directory_id = recovery.replay.head.directory_id;
    context->catalog = options->catalog;
    context->last_number = recovery.replay.highest_number;
    if (status == STATUS_OK)
        status = journal_start(&store->directory, context->directory_id, &recovery.segment,
                               recovery.position, options, &context->journal);
    /* An earlier filterd should find a newer format, not damage. But a full disk stops no start. */
    if (status == STATUS_OK && recovery.segment.is_old &&
        journal_rotate(context->journal, &(struct log_start){0}) != STATUS_OK)
        log_warning("%s", status_message());
    if (status == STATUS_OK)
        status = compactor_start(context, options->snapshot_log_bytes, &recovery.replay.head,
                                 recovery.replay.file_bytes, &store->compactor);
    if (status == STATUS_OK)
        status = hand_over(&options->catalog, recovery.replay.filters);
    recovery_free(&recovery);
    return status;
}

enum status store_open(const struct store_options *options, struct store **out)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return fail_no_memory();
    enum status status = directory_open(&store->directory, options->path, true);
    if (status == STATUS_OK)
        status = start(store, options);
    if (status == STATUS_OK)
        *out = store;
    else
        store_close(store);
    return status;
}

enum status store_close(struct store *store)
{
    if (!store)
        return STATUS_OK;
    compactor_stop(store->compactor);
    enum status status = store->context.journal ? journal_stop(store->context.journal) : STATUS_OK;
    directory_close(&store->directory);
    free(store);
    return status;
}

void store_enrol(struct store *store, struct stored *out)
{
    *out = (struct stored){.id = ++store->context.last_number};
}

enum status store_writable(struct store *store)
{
    return journal_writable(store->context.journal);
}

struct budget *store_record_budget(struct store *store)
{
    return &journal_room(store->context.journal)->records;
}

enum status store_promise_room(struct store *store, uint64_t size_bytes)
{
    enum status status = room_promise(journal_room(store->context.journal), size_bytes);
    if (status == STATUS_OK)
        room_use(ROOM_PROMISED);
    return status;
}

void store_use_room(struct store *store, uint64_t size_bytes, bool is_last)
{
    room_end_promise(journal_room(store->context.journal), size_bytes);
    if (is_last)
        room_use(ROOM_FOR_WRITES);
}

static bool drops_filters(struct bytes record)
{
    struct operation operation;
    while (record.size > 0 && operation_take(&record, &operation) == STATUS_OK)
        if (operation.type == OPERATION_DROP || operation.type == OPERATION_FLUSH)
            return true;
    return false;
}

uint64_t store_append(struct store *store, struct buffer *record)
{
    bool drops = drops_filters(buffer_bytes(record));
    uint64_t position = journal_append(store->context.journal, record);
    compactor_note_record(store->compactor, drops, position);
    return position;
}

void store_throttle(struct store *store, enum write_size size)
{
    journal_throttle(store->context.journal, size);
}

bool store_is_behind(struct store *store, enum write_size size)
{
    return journal_is_behind(store->context.journal, size);
}

enum durability store_durability(struct store *store, uint64_t position)
{
    return position >= FIRST_TICKET ? compactor_outcome(store->compactor, position - FIRST_TICKET)
                                    : journal_durability(store->context.journal, position);
}

void store_watch(struct store *store, void (*notify)(void *context), void *context)
{
    journal_watch(store->context.journal, notify, context);
}

enum status store_save_filter(struct store *store, struct stored *stored,
                              const struct filter *filter)
{
    compactor_begin_save(store->compactor, stored);
    enum status status =
        snapshot_save_filter(&store->directory, &(struct source){.filter = filter}, &stored->file);
    stored->saving.size_bytes = status == STATUS_OK ? stored->file.size_bytes : 0;
    if (status != STATUS_OK)
        store_end_save(store, stored);
    return status;
}

void store_end_save(struct store *store, struct stored *stored)
{
    compactor_end_save(store->compactor, stored);
}

uint64_t store_request_snapshot(struct store *store)
{
    return FIRST_TICKET + compactor_request(store->compactor);
}

enum status store_snapshot(struct store *store)
{
    return compactor_await(store->compactor, compactor_request(store->compactor));
}

enum status store_snapshot_in_background(struct store *store)
{
    struct store_stats stats;
    compactor_stats(store->compactor, &stats);
    enum status status = store_writable(store);
    if (status == STATUS_OK && stats.snapshot_running)
        status = fail_with(STATUS_BUSY, "a snapshot is already in progress");
    if (status == STATUS_OK)
        compactor_request(store->compactor);
    return status;
}

void store_restart_snapshot(struct store *store)
{
    compactor_restart(store->compactor);
}

void store_stats(struct store *store, struct store_stats *out)
{
    journal_stats(store->context.journal, out);
    compactor_stats(store->compactor, out);
}

enum status store_check(const char *path, struct filter_memory memory, struct store_report *out)
{
    struct directory directory;
    enum status status = directory_open(&directory, path, false);
    if (status == STATUS_OK) {
        struct recovery recovery;
        status = recovery_read(&recovery, &directory, memory, O_RDONLY);
        *out = (struct store_report){
            .n_filters = HASH_COUNT(recovery.replay.filters),
            .log_bytes = recovery.position - recovery.replay.head.position,
            .torn_bytes = recovery.torn_bytes,
        };
        recovery_free(&recovery);
    }
    directory_close(&directory);
    return status;
}
