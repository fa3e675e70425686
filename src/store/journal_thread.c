/* journal_thread.c: group commit. The thread takes what waits, writes it and syncs it. */
#include "store/journal_thread.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/frame.h"

#define SYNC_INTERVAL_NS UINT64_C(1000000000)
#define FULL_DISK_POLL_NS UINT64_C(50000000)
#define WRITEBACK_BYTES (4 * MiB)
#define FOLLOWED_BYTES (64 * MiB) /* stay cached while replicas read the log */
#define BULK_BACKLOG_BYTES (BUNDLE_BYTES - 4 * MiB)
#define SMALL_BACKLOG_BYTES (BUNDLE_BYTES - MiB)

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

void journal_note_spot(struct journal *journal)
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
    journal_note_spot(journal);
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
    journal_note_spot(journal);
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
static void doze(struct journal *journal, size_t written_bytes)
{
    journal->dozing = true;
    bool syncs = journal->policy == FSYNC_ALWAYS;
    journal->spin.max_ns = syncs ? SPIN_DISK_NS : SPIN_CLIENT_NS;
    if ((syncs || written_bytes <= SPIN_SMALL_BYTES) && spin_goes_on(&journal->spin)) {
        pthread_mutex_unlock(&journal->mutex);
        while (journal->dozing && spin_goes_on(&journal->spin))
            spin_yield(&journal->spin);
        pthread_mutex_lock(&journal->mutex);
    } else {
        thread_wait_until(&journal->has_work, &journal->mutex,
                          clock_monotonic_ns() + JOURNAL_DOZE_NS);
    }
    spin_end_wait(&journal->spin);
    journal->dozing = false;
}

void *journal_thread_run(void *argument)
{
    struct journal *journal = argument;
    pthread_mutex_lock(&journal->mutex);
    size_t written_bytes = 0;
    for (bool worked = false; !journal->failed;) {
        size_t waiting_bytes = journal->backlog.filling.payload_bytes;
        bool has_work = waiting_bytes || journal->next_segment.file.fd >= 0 ||
                        is_sync_due(journal) || journal->wants_lending != journal->lending ||
                        clock_monotonic_ns() >= journal->look_due_ns;
        if (has_work)
            work(journal);
        else if (journal->stopping)
            break;
        else if (worked)
            doze(journal, written_bytes);
        else
            thread_wait_until(&journal->has_work, &journal->mutex,
                              min_u64(journal->sync_due_ns, journal->look_due_ns));
        worked = has_work;
        written_bytes = waiting_bytes;
    }
    pthread_mutex_unlock(&journal->mutex);
    if (journal->failed) {
        log_error("%s; writes are refused until a restart, and lookups go on", journal->failure);
        journal_notify(journal);
    }
    return NULL;
}
