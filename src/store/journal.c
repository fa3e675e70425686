/* journal.c: group commit. */
#include "store/journal.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/spin.h"
#include "base/thread.h"
#include "store/backlog.h"
#include "store/frame.h"

#define SYNC_INTERVAL_NS UINT64_C(1000000000)
#define DOZE_NS UINT64_C(1000000)
#define FULL_DISK_POLL_NS UINT64_C(50000000)
#define WAKING_BYTES (256 * KiB)
#define WRITEBACK_BYTES (4 * MiB)
#define FOLLOWED_BYTES (64 * MiB) /* stay cached while replicas read the log */
#define BULK_BACKLOG_BYTES (BUNDLE_BYTES - 4 * MiB)
#define SMALL_BACKLOG_BYTES (BUNDLE_BYTES - MiB)

struct journal {
    struct store *store;
    struct room *room;
    enum fsync_policy policy;
    pthread_t thread;
    bool is_running;

    pthread_mutex_t mutex; /* guards the next group, and is never held across disk I/O */
    pthread_cond_t has_work, progressed;
    struct backlog backlog;
    uint64_t sync_wanted, look_due_ns;
    struct segment next_segment; /* the thread takes it if it is open, and marks it closed */
    struct log_start start;      /* of the present segment */
    bool wants_lending, lending, stopping;

    /* The thread's own. */
    struct segment segment;
    uint64_t written, sync_due_ns, writeback_offset;
    bool needs_mending;
    struct spin spin;

    _Atomic uint64_t appended, taken, done, synced;
    atomic_bool dozing, failed;
    atomic_bool stuck;                  /* it has a bundle that the disk has no space for */
    char failure[STATUS_MESSAGE_BYTES]; /* written once, before `failed` */

    pthread_mutex_t watch_mutex;
    void (*notify)(void *context);
    void *notify_context;
};

/* ---- The thread ---- */

void journal_notify(struct journal *journal)
{
    pthread_mutex_lock(&journal->watch_mutex);
    if (journal->notify)
        journal->notify(journal->notify_context);
    pthread_mutex_unlock(&journal->watch_mutex);
}

static void announce_written(struct journal *journal)
{
    if (atomic_exchange(&journal->done, journal->written) != journal->written)
        journal_notify(journal);
}

static void note_spot(struct journal *journal)
{
    trail_note(&journal->store->trail,
               (struct log_spot){journal->written, journal->segment.number, journal->segment.end});
}

static void note_unsynced(struct journal *journal)
{
    if (journal->policy != FSYNC_NO && journal->sync_due_ns == THREAD_FOREVER)
        journal->sync_due_ns = clock_monotonic_ns() + SYNC_INTERVAL_NS;
}

/* Only a hint, which keeps the sync of each second short; that sync reports any error. */
static void start_writeback(struct journal *journal)
{
    uint64_t from = max_u64(journal->writeback_offset, journal->segment.marked);
    if (journal->segment.end - from < WRITEBACK_BYTES)
        return;
    sync_file_range(journal->segment.file.fd, (off_t)from, 0, SYNC_FILE_RANGE_WRITE);
    journal->writeback_offset = journal->segment.end;
}

static enum status write_bundle(struct journal *journal)
{
    const struct open_frame *bundle = &journal->backlog.taken;
    enum status status =
        segment_append(&journal->segment, bundle->frame, bundle->payload_bytes, bundle->continued);
    if (status != STATUS_OK)
        return status;
    if (journal->policy == FSYNC_ALWAYS && bundle->payload_bytes < DISK_BLOCK_BYTES)
        segment_pad(&journal->segment);
    journal->written = journal->taken;
    note_spot(journal);
    /* Positions omit the header. */
    journal->room->limit -= min_u64(journal->room->limit, FRAME_HEADER_BYTES);
    note_unsynced(journal);
    if (journal->policy != FSYNC_ALWAYS)
        announce_written(journal);
    if (journal->policy == FSYNC_EVERYSEC)
        start_writeback(journal);
    return STATUS_OK;
}

static enum status sync_written(struct journal *journal)
{
    bool leaves_mark = journal->synced < journal->written;
    journal->segment.cached_bytes = journal->store->trail.max_kept_bytes ? FOLLOWED_BYTES : 0;
    enum status status = segment_sync(&journal->segment);
    if (status != STATUS_OK)
        return status;
    journal->synced = journal->written;
    journal->sync_due_ns = THREAD_FOREVER;
    if (leaves_mark)
        note_unsynced(journal);
    announce_written(journal);
    return STATUS_OK;
}

static enum status switch_segment(struct journal *journal)
{
    enum status status = segment_seal(&journal->segment);
    if (status != STATUS_OK)
        return status;
    segment_release(&journal->segment);
    disk_close(&journal->segment.file);
    journal->segment = journal->next_segment;
    note_spot(journal);
    journal->writeback_offset = 0;
    journal->synced = journal->written;
    announce_written(journal);
    return STATUS_OK;
}

enum ending { END_UNSYNCED, END_SYNCED, END_SEGMENT };

static enum status try_bundle(struct journal *journal, enum ending ending)
{
    enum status status = journal->backlog.taken.payload_bytes ? write_bundle(journal) : STATUS_OK;
    if (status != STATUS_OK || ending == END_UNSYNCED)
        return status;
    if (journal->needs_mending && (status = segment_mend(&journal->segment)) != STATUS_OK)
        return status;
    journal->needs_mending = false;
    return ending == END_SEGMENT ? switch_segment(journal) : sync_written(journal);
}

/* Returns whether to try again. */
static bool await_space(struct journal *journal)
{
    room_run_out(journal->room);
    journal->needs_mending = true;
    if (!atomic_exchange(&journal->stuck, true))
        log_warning("%s; the writes that were taken wait for space, and others are refused",
                    status_message());
    uint64_t until_ns = clock_monotonic_ns() + FULL_DISK_POLL_NS;
    pthread_mutex_lock(&journal->mutex);
    bool goes_on = !journal->stopping;
    pthread_cond_broadcast(&journal->progressed);
    pthread_mutex_unlock(&journal->mutex);
    journal_notify(journal);
    pthread_mutex_lock(&journal->mutex);
    while (!journal->stopping && clock_monotonic_ns() < until_ns)
        thread_wait_until(&journal->has_work, &journal->mutex, until_ns);
    pthread_mutex_unlock(&journal->mutex);
    return goes_on;
}

/* The disk may run out in spite of the room that was secured. The bundle's changes stand, so it is
 * kept until it fits: neither an answer nor a refusal is given meanwhile. */
static enum status commit_bundle(struct journal *journal, enum ending ending)
{
    uint64_t start = journal->segment.end;
    enum status status;
    while (disk_was_full(status = try_bundle(journal, ending)) && await_space(journal))
        journal->segment.end = start;
    if (status == STATUS_OK && journal->stuck) {
        journal->stuck = false;
        journal->room->was_full = true;
    }
    return status;
}

static bool is_sync_due(const struct journal *journal)
{
    return journal->sync_wanted > journal->synced || clock_monotonic_ns() >= journal->sync_due_ns;
}

static void tend_room(struct journal *journal, bool lends, bool is_due)
{
    struct room *room = journal->room;
    bool changes = lends != journal->lending;
    room->lent &= lends;
    if (changes && lends)
        room_lend(room, &journal->segment, journal->written);
    else if (changes || is_due || journal->segment.end >= room->look_offset)
        room_look(room, &journal->segment, journal->written);
}

/* Does all that is waiting. Called with the mutex held, which it lets go meanwhile. */
static void work(struct journal *journal)
{
    bool was_behind = store_is_behind(journal->store, WRITE_SMALL);
    backlog_take(&journal->backlog);
    journal->taken += journal->backlog.taken.payload_bytes;
    enum ending ending = END_UNSYNCED;
    if ((journal->policy == FSYNC_ALWAYS && journal->taken > journal->synced) ||
        is_sync_due(journal))
        ending = END_SYNCED;
    if (journal->next_segment.file.fd >= 0)
        ending = END_SEGMENT;
    /* Marks and the ends of segments fall only between commits. */
    if (journal->backlog.taken.continued)
        ending = END_UNSYNCED;
    bool lends = journal->wants_lending, looks = clock_monotonic_ns() >= journal->look_due_ns;
    if (looks)
        journal->look_due_ns = THREAD_FOREVER;
    pthread_cond_broadcast(&journal->progressed);
    pthread_mutex_unlock(&journal->mutex);

    if (was_behind)
        journal_notify(journal);
    backlog_tidy(&journal->backlog);
    bool stays = ending == END_SEGMENT && !room_move(journal->room, &journal->segment,
                                                     &journal->next_segment, journal->taken);
    enum status status = commit_bundle(journal, stays ? END_SYNCED : ending);
    if (status == STATUS_OK)
        tend_room(journal, lends, looks);

    pthread_mutex_lock(&journal->mutex);
    journal->lending = lends;
    if (room_is_full(journal->room) && journal->look_due_ns == THREAD_FOREVER)
        journal->look_due_ns = clock_monotonic_ns() + FULL_DISK_POLL_NS;
    if (status != STATUS_OK) {
        snprintf(journal->failure, sizeof journal->failure, "%s", status_message());
        journal->failed = true;
    } else if (stays) {
        disk_close(&journal->next_segment.file);
    } else if (ending == END_SEGMENT) {
        journal->start = (struct log_start){journal->segment.number, journal->written};
        journal->next_segment.file.fd = -1;
    }
    pthread_cond_broadcast(&journal->progressed);
}

/* A pipeline appends hundreds of commits before it waits for any, and waking for each would cost
 * more than they do. So after work the thread dozes: small appends let it be, and it is woken by
 * the first caller who asks after one. */
static void doze(struct journal *journal)
{
    journal->dozing = true;
    if (journal->policy == FSYNC_ALWAYS && spin_goes_on(&journal->spin)) {
        pthread_mutex_unlock(&journal->mutex);
        while (journal->dozing && spin_goes_on(&journal->spin))
            sched_yield();
        pthread_mutex_lock(&journal->mutex);
    } else {
        thread_wait_until(&journal->has_work, &journal->mutex, clock_monotonic_ns() + DOZE_NS);
    }
    spin_end_wait(&journal->spin);
    journal->dozing = false;
}

static void *run(void *argument)
{
    struct journal *journal = argument;
    pthread_mutex_lock(&journal->mutex);
    for (bool worked = false; !journal->failed;) {
        bool has_work = journal->backlog.filling.payload_bytes ||
                        journal->next_segment.file.fd >= 0 || is_sync_due(journal) ||
                        journal->wants_lending != journal->lending ||
                        clock_monotonic_ns() >= journal->look_due_ns;
        if (has_work)
            work(journal);
        else if (journal->stopping)
            break;
        else if (worked)
            doze(journal);
        else
            thread_wait_until(&journal->has_work, &journal->mutex,
                              min_u64(journal->sync_due_ns, journal->look_due_ns));
        worked = has_work;
    }
    pthread_mutex_unlock(&journal->mutex);
    if (journal->failed) {
        log_error("%s; writes are refused until a restart, and lookups go on", journal->failure);
        journal_notify(journal);
    }
    return NULL;
}

/* ---- Callers ---- */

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
    note_spot(journal);

    pthread_mutex_lock(&journal->mutex);
    /* Only an empty segment's position is ever used. */
    journal->start = (struct log_start){
        segment->number, segment->end == SEGMENT_HEADER_BYTES ? position : UINT64_MAX};
    journal->sync_wanted = 0;
    journal->stopping = false;
    journal->look_due_ns = room_is_full(journal->room) ? 0 : THREAD_FOREVER;
    pthread_mutex_unlock(&journal->mutex);
    status = thread_start(&journal->thread, "log", run, journal);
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
        thread_wait_until(&journal->progressed, &journal->mutex, clock_monotonic_ns() + DOZE_NS);
    uint64_t position = atomic_fetch_add(&journal->appended, size) + size;
    if (!journal->dozing || position - journal->taken >= WAKING_BYTES)
        pthread_cond_signal(&journal->has_work);
    pthread_mutex_unlock(&journal->mutex);
    return position;
}

/* Bulk writes also stay within the room that is allocated: the free disk may be taken meanwhile. */
bool store_is_behind(struct store *store, enum write_size size)
{
    struct journal *journal = store->journal;
    uint64_t limit_bytes = size == WRITE_BULK
                               ? min_u64(BULK_BACKLOG_BYTES, journal->room->ahead_bytes / 4)
                               : SMALL_BACKLOG_BYTES;
    uint64_t taken = journal->taken;
    return journal->appended - taken > limit_bytes && !journal->failed && !journal->stuck;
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
