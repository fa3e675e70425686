/* journal.c: starting the log's thread, handing it work, and waiting for it. */
#include "store/journal.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "store/journal_thread.h"

#define WAKING_BYTES (256 * KiB)

void journal_free(struct journal *journal)
{
    if (journal)
        backlog_free(&journal->backlog);
    free(journal);
}

/* Space may have been freed since the last look. On a full disk one is due already. */
static void on_refusal(struct room *room)
{
    struct journal *journal = ((struct store *)room)->journal;
    pthread_mutex_lock(&journal->mutex);
    if (journal->look_due_ns == THREAD_FOREVER) {
        journal->look_due_ns = 0;
        pthread_cond_signal(&journal->has_work);
    }
    pthread_mutex_unlock(&journal->mutex);
}

static enum status journal_new(struct store *store, const struct store_options *options)
{
    struct journal *journal = store->journal = malloc(sizeof *journal);
    if (!journal)
        return fail_no_memory();
    *journal = (struct journal){
        .store = store,
        .room = &store->room,
        .policy = options->fsync,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .watch_mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .progressed = PTHREAD_COND_INITIALIZER,
        .next_segment.file.fd = -1,
    };
    room_init(journal->room, &store->directory, &journal->appended, options->commit_memory);
    journal->room->on_refusal = on_refusal;
    return backlog_init(&journal->backlog);
}

enum status journal_start(struct store *store, const struct store_options *options,
                          struct segment *segment, uint64_t position)
{
    enum status status = store->journal ? STATUS_OK : journal_new(store, options);
    if (status != STATUS_OK)
        return status;
    struct journal *journal = store->journal;
    journal->segment = *segment;
    journal->written = journal->room->first_position = position;
    journal->sync_due_ns = THREAD_FOREVER;
    journal->writeback_offset = 0;
    journal->appended = journal->taken = journal->done = journal->synced = position;
    room_look(journal->room, &journal->segment, position);
    journal_note_spot(journal);

    pthread_mutex_lock(&journal->mutex);
    /* Only an empty segment's position is ever used. */
    journal->start = (struct log_start){
        segment->number, segment->end == SEGMENT_HEADER_BYTES ? position : UINT64_MAX};
    journal->sync_wanted = 0;
    journal->stopping = false;
    journal->look_due_ns = room_is_full(journal->room) ? 0 : THREAD_FOREVER;
    pthread_mutex_unlock(&journal->mutex);
    status = thread_start(&journal->thread, "log", journal_thread_run, journal);
    journal->is_running = status == STATUS_OK;
    if (status == STATUS_OK)
        segment->file.fd = -1;
    return status;
}

enum status journal_stop(struct journal *journal)
{
    if (!journal->is_running)
        return store_writable(journal->store);
    journal->is_running = false;
    pthread_mutex_lock(&journal->mutex);
    journal->sync_wanted = journal->appended;
    journal->stopping = true;
    pthread_cond_signal(&journal->has_work);
    pthread_mutex_unlock(&journal->mutex);
    pthread_join(journal->thread, NULL);

    enum status status = store_writable(journal->store);
    if (status == STATUS_OK)
        room_close(journal->room, &journal->segment);
    if (status == STATUS_OK)
        status = disk_sync(&journal->segment.file); /* for the last mark */
    disk_close(&journal->next_segment.file);
    disk_close(&journal->segment.file);
    return status;
}

enum status store_writable(struct store *store)
{
    struct journal *journal = store->journal;
    return journal->failed ? fail_with(STATUS_IO, "the log has failed: %s", journal->failure)
                           : STATUS_OK;
}

uint64_t journal_append(struct journal *journal, struct buffer *commit)
{
    size_t size = commit->size;
    pthread_mutex_lock(&journal->mutex);
    while (!journal->failed && !backlog_add(&journal->backlog, commit))
        thread_wait_until(&journal->progressed, &journal->mutex,
                          clock_monotonic_ns() + JOURNAL_DOZE_NS);
    uint64_t position = atomic_fetch_add(&journal->appended, size) + size;
    if (!journal->dozing || position - journal->taken >= WAKING_BYTES)
        pthread_cond_signal(&journal->has_work);
    pthread_mutex_unlock(&journal->mutex);
    return position;
}

void store_throttle(struct store *store, enum write_size size)
{
    struct journal *journal = store->journal;
    if (!store_is_behind(store, size))
        return;
    pthread_mutex_lock(&journal->mutex);
    while (store_is_behind(store, size))
        pthread_cond_wait(&journal->progressed, &journal->mutex);
    pthread_mutex_unlock(&journal->mutex);
}

enum durability journal_durability(struct journal *journal, uint64_t position)
{
    bool failed = journal->failed; /* read first, or a position done just before could fail */
    if (position <= journal->done)
        return DURABILITY_DONE;
    if (journal->dozing && atomic_exchange(&journal->dozing, false))
        pthread_cond_signal(&journal->has_work);
    return failed && store_writable(journal->store) != STATUS_OK ? DURABILITY_FAILED
                                                                 : DURABILITY_PENDING;
}

void store_watch(struct store *store, void (*notify)(void *context), void *context)
{
    struct journal *journal = store->journal;
    pthread_mutex_lock(&journal->watch_mutex);
    journal->notify = notify;
    journal->notify_context = context;
    pthread_mutex_unlock(&journal->watch_mutex);
}

void journal_stats(struct journal *journal, struct store_stats *out)
{
    uint64_t synced = journal->synced, appended = journal->appended;
    out->unsynced_bytes = appended - min_u64(synced, appended);
    out->failed = journal->failed;
    out->full = room_is_full(journal->room);
}

uint64_t journal_position(struct journal *journal)
{
    return journal->appended;
}

uint64_t store_appended(struct store *store)
{
    return store->journal->appended;
}

uint64_t store_logged(struct store *store)
{
    return store->journal->done;
}

void store_await_log(struct store *store, uint64_t position, uint64_t deadline_ns)
{
    struct journal *journal = store->journal;
    pthread_mutex_lock(&journal->mutex);
    while (journal->done <= position && clock_monotonic_ns() < deadline_ns)
        thread_wait_until(&journal->progressed, &journal->mutex, deadline_ns);
    pthread_mutex_unlock(&journal->mutex);
}

void store_notify(struct store *store)
{
    journal_notify(store->journal);
}

enum status store_sync(struct store *store)
{
    return journal_sync(store->journal, store->journal->appended);
}

/* Under FSYNC_NO gigabytes may be unsynced. Syncing most of them from the caller's thread keeps
 * writes flowing. The kernel reports an error to the log's own descriptor as well. */
static void sync_ahead(struct journal *journal)
{
    if (journal->policy != FSYNC_NO)
        return;
    pthread_mutex_lock(&journal->mutex);
    struct path path = directory_path(&journal->store->directory, ROLE_LOG, journal->start.segment);
    pthread_mutex_unlock(&journal->mutex);
    struct disk_file file;
    if (disk_open(&file, path.text, O_RDONLY) == STATUS_OK)
        disk_sync(&file);
    disk_close(&file);
}

/* Called with the mutex held, which it lets go. A snapshot must not wait for a log that is stuck,
 * since its own files may be what fills the disk. */
static enum status await(struct journal *journal, bool (*is_met)(const struct journal *))
{
    pthread_cond_signal(&journal->has_work);
    while (!is_met(journal) && !journal->failed && !journal->stuck)
        pthread_cond_wait(&journal->progressed, &journal->mutex);
    bool gave_up = !is_met(journal) && !journal->failed;
    pthread_mutex_unlock(&journal->mutex);
    return gave_up ? room_fail_full(journal->room) : store_writable(journal->store);
}

static bool is_synced(const struct journal *journal)
{
    return journal->synced >= journal->sync_wanted;
}

enum status journal_sync(struct journal *journal, uint64_t position)
{
    sync_ahead(journal);
    pthread_mutex_lock(&journal->mutex);
    journal->sync_wanted = max_u64(journal->sync_wanted, position);
    return await(journal, is_synced);
}

static bool is_lending_as_wanted(const struct journal *journal)
{
    return journal->lending == journal->wants_lending;
}

enum status journal_lend_room(struct journal *journal, bool lends)
{
    pthread_mutex_lock(&journal->mutex);
    journal->wants_lending = lends;
    return await(journal, is_lending_as_wanted);
}

static bool has_switched(const struct journal *journal)
{
    return journal->next_segment.file.fd < 0;
}

/* Its file may have been deleted, cut or replaced meanwhile. Ours is the one that is locked. */
static bool is_in_order(const struct journal *journal, uint64_t number)
{
    struct segment segment;
    enum status status = segment_open(&segment, &journal->store->directory,
                                      journal->store->directory_id, number, O_RDWR);
    bool is_ours = status == STATUS_OK &&
                   directory_lock_file(&journal->store->directory, segment.file.fd) == STATUS_BUSY;
    disk_close(&segment.file);
    return is_ours && segment.format_version == FORMAT_VERSION;
}

enum status journal_rotate(struct journal *journal, struct log_start *out)
{
    pthread_mutex_lock(&journal->mutex);
    enum status status = await(journal, has_switched); /* the last call may have given up */
    if (status != STATUS_OK)
        return status;
    *out = journal->start; /* which changes only with a switch */
    if (out->position == journal->appended && is_in_order(journal, out->segment))
        return STATUS_OK;

    struct segment next = {.file.fd = -1};
    uint64_t number = out->segment + 1;
    status = segment_start(&next, &journal->store->directory, journal->store->directory_id, number);
    if (status != STATUS_OK) {
        disk_close(&next.file);
        return status;
    }
    sync_ahead(journal);
    pthread_mutex_lock(&journal->mutex);
    journal->next_segment = next;
    status = await(journal, has_switched);
    if (status != STATUS_OK)
        return status;
    *out = journal->start;
    return out->segment == number ? STATUS_OK : room_fail_full(journal->room);
}
