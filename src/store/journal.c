/* journal.c: group commit. */
#include "store/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/frame.h"

#define SYNC_INTERVAL_NS UINT64_C(1000000000)
#define DOZE_NS UINT64_C(1000000)
#define WAKING_BYTES (256 * KiB)
#define WRITEBACK_BYTES (4 * MiB)
#define BULK_BACKLOG_BYTES (FRAME_MAX_PAYLOAD_BYTES / 2)
#define SMALL_BACKLOG_BYTES (FRAME_MAX_PAYLOAD_BYTES - 2 * MiB)

struct batch {
    char *frame; /* a header's room, then the payload; pages that were never needed are untouched */
    size_t payload_bytes;
    bool continued;
};

struct journal {
    const struct directory *directory;
    uint64_t directory_id;
    enum fsync_policy policy;
    pthread_t thread;

    pthread_mutex_t turnstile; /* keeps a record together while it waits for room */
    pthread_mutex_t mutex;     /* guards the next group */
    pthread_cond_t has_work, progressed;
    struct batch filling;
    uint64_t sync_wanted;
    struct segment *next_segment; /* the thread takes it, and sets this to NULL */
    struct log_start start;       /* of the present segment */
    bool stopping;

    /* The thread's own. */
    struct batch writing;
    struct segment segment;
    uint64_t written, sync_due_ns, writeback_offset;

    _Atomic uint64_t appended, done, synced;
    _Atomic size_t backlog_bytes; /* in `filling`, or 0 while that is little */
    atomic_bool dozing, failed;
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

static enum status write_batch(struct journal *journal)
{
    struct batch *batch = &journal->writing;
    enum status status =
        segment_append(&journal->segment, batch->frame, batch->payload_bytes, batch->continued);
    if (status != STATUS_OK)
        return status;
    journal->written += batch->payload_bytes;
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

static enum status switch_segment(struct journal *journal, const struct segment *next)
{
    enum status status = segment_seal(&journal->segment);
    if (status != STATUS_OK)
        return status;
    disk_close(&journal->segment.file);
    journal->segment = *next;
    journal->writeback_offset = 0;
    journal->synced = journal->written;
    announce_written(journal);
    return STATUS_OK;
}

static bool is_sync_due(const struct journal *journal)
{
    return journal->sync_wanted > journal->synced || clock_monotonic_ns() >= journal->sync_due_ns;
}

/* Does all that is waiting. Called with the mutex held, which it lets go meanwhile. */
static void work(struct journal *journal)
{
    struct batch empty = {.frame = journal->writing.frame};
    journal->writing = journal->filling;
    journal->filling = empty;
    journal->backlog_bytes = 0;
    /* Marks and the ends of segments fall only between records. */
    bool at_boundary = !journal->writing.continued;
    const struct segment *next = at_boundary ? journal->next_segment : NULL;
    bool syncs = at_boundary && (journal->policy == FSYNC_ALWAYS || is_sync_due(journal));
    pthread_cond_broadcast(&journal->progressed);
    pthread_mutex_unlock(&journal->mutex);

    enum status status = journal->writing.payload_bytes ? write_batch(journal) : STATUS_OK;
    if (status == STATUS_OK && next)
        status = switch_segment(journal, next);
    else if (status == STATUS_OK && syncs)
        status = sync_written(journal);

    pthread_mutex_lock(&journal->mutex);
    if (status != STATUS_OK) {
        snprintf(journal->failure, sizeof journal->failure, "%s", status_message());
        journal->failed = true;
    } else if (next) {
        journal->start = (struct log_start){journal->segment.number, journal->written};
        journal->next_segment = NULL;
    }
    pthread_cond_broadcast(&journal->progressed);
}

/* A pipeline appends hundreds of records before it waits for any, and waking for each would cost
 * more than they do. So after work the thread dozes: small appends let it be, and it is woken by
 * the first caller who asks after one. */
static void doze(struct journal *journal)
{
    journal->dozing = true;
    thread_wait_until(&journal->has_work, &journal->mutex, clock_monotonic_ns() + DOZE_NS);
    journal->dozing = false;
}

static void *run(void *argument)
{
    struct journal *journal = argument;
    pthread_mutex_lock(&journal->mutex);
    for (bool worked = false; !journal->failed;) {
        bool mid_record = journal->writing.continued;
        bool has_work = journal->filling.payload_bytes ||
                        (!mid_record && (journal->next_segment || is_sync_due(journal)));
        if (has_work)
            work(journal);
        else if (journal->stopping)
            break;
        else if (worked)
            doze(journal);
        else
            thread_wait_until(&journal->has_work, &journal->mutex,
                              mid_record ? THREAD_FOREVER : journal->sync_due_ns);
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

static void journal_free(struct journal *journal)
{
    free(journal->filling.frame);
    free(journal->writing.frame);
    free(journal);
}

enum status journal_start(const struct directory *directory, uint64_t directory_id,
                          struct segment *segment, uint64_t position, enum fsync_policy policy,
                          struct journal **out)
{
    struct journal *journal = malloc(sizeof *journal);
    if (!journal)
        return fail_no_memory();
    *journal = (struct journal){
        .directory = directory,
        .directory_id = directory_id,
        .policy = policy,
        .turnstile = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .watch_mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .progressed = PTHREAD_COND_INITIALIZER,
        .filling.frame = malloc(FRAME_HEADER_BYTES + FRAME_MAX_PAYLOAD_BYTES),
        .writing.frame = malloc(FRAME_HEADER_BYTES + FRAME_MAX_PAYLOAD_BYTES),
        /* Only an empty segment's position is ever used. */
        .start = {segment->number, segment->end == SEGMENT_HEADER_BYTES ? position : UINT64_MAX},
        .segment = *segment,
        .written = position,
        .sync_due_ns = THREAD_FOREVER,
        .appended = position,
        .done = position,
        .synced = position,
    };
    enum status status = journal->filling.frame && journal->writing.frame
                             ? thread_start(&journal->thread, "log", run, journal)
                             : fail_no_memory();
    if (status != STATUS_OK) {
        journal_free(journal);
        return status;
    }
    segment->file.fd = -1;
    *out = journal;
    return STATUS_OK;
}

enum status journal_stop(struct journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    journal->sync_wanted = journal->appended;
    journal->stopping = true;
    pthread_cond_signal(&journal->has_work);
    pthread_mutex_unlock(&journal->mutex);
    pthread_join(journal->thread, NULL);

    enum status status = journal_writable(journal);
    if (status == STATUS_OK)
        status = disk_sync(&journal->segment.file); /* for the last mark */
    disk_close(&journal->segment.file);
    journal_free(journal);
    return status;
}

enum status journal_writable(struct journal *journal)
{
    return journal->failed ? fail_with(STATUS_IO, "the log has failed: %s", journal->failure)
                           : STATUS_OK;
}

uint64_t journal_append(struct journal *journal, struct bytes record)
{
    pthread_mutex_lock(&journal->turnstile);
    pthread_mutex_lock(&journal->mutex);
    struct batch *batch = &journal->filling;
    for (size_t done = 0; done < record.size && !journal->failed;) {
        size_t size = min_u64(record.size - done, FRAME_MAX_PAYLOAD_BYTES);
        if (batch->payload_bytes + size > FRAME_MAX_PAYLOAD_BYTES) {
            pthread_cond_wait(&journal->progressed, &journal->mutex);
            continue;
        }
        if (!journal->dozing || batch->payload_bytes + size >= WAKING_BYTES)
            pthread_cond_signal(&journal->has_work);
        memcpy(batch->frame + FRAME_HEADER_BYTES + batch->payload_bytes, record.data + done, size);
        done += size;
        batch->payload_bytes += size;
        batch->continued = done < record.size;
        if (batch->payload_bytes > BULK_BACKLOG_BYTES)
            journal->backlog_bytes = batch->payload_bytes;
    }
    uint64_t position = atomic_fetch_add(&journal->appended, record.size) + record.size;
    pthread_mutex_unlock(&journal->mutex);
    pthread_mutex_unlock(&journal->turnstile);
    return position;
}

bool journal_is_behind(struct journal *journal, enum write_size size)
{
    size_t limit_bytes = size == WRITE_BULK ? BULK_BACKLOG_BYTES : SMALL_BACKLOG_BYTES;
    return journal->backlog_bytes > limit_bytes && !journal->failed;
}

void journal_throttle(struct journal *journal, enum write_size size)
{
    if (!journal_is_behind(journal, size))
        return;
    pthread_mutex_lock(&journal->mutex);
    while (journal_is_behind(journal, size))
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
    return failed && journal_writable(journal) != STATUS_OK ? DURABILITY_FAILED
                                                            : DURABILITY_PENDING;
}

void journal_watch(struct journal *journal, void (*notify)(void *context), void *context)
{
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
}

uint64_t journal_position(struct journal *journal)
{
    return journal->appended;
}

/* Under FSYNC_NO gigabytes may be unsynced. Syncing most of them from the caller's thread keeps
 * writes flowing. The kernel reports an error to the log's own descriptor as well. */
static void sync_ahead(const struct journal *journal)
{
    if (journal->policy != FSYNC_NO)
        return;
    struct disk_file file;
    struct path path = directory_path(journal->directory, ROLE_LOG, journal->start.segment);
    if (disk_open(&file, path.text, O_RDONLY) == STATUS_OK)
        disk_sync(&file);
    disk_close(&file);
}

enum status journal_sync(struct journal *journal, uint64_t position)
{
    sync_ahead(journal);
    pthread_mutex_lock(&journal->mutex);
    journal->sync_wanted = position;
    pthread_cond_signal(&journal->has_work);
    while (journal->synced < position && !journal->failed)
        pthread_cond_wait(&journal->progressed, &journal->mutex);
    pthread_mutex_unlock(&journal->mutex);
    return journal_writable(journal);
}

enum status journal_rotate(struct journal *journal, struct log_start *out)
{
    *out = journal->start; /* which changes only during this call */
    enum status status = journal_writable(journal);
    if (status != STATUS_OK || out->position == journal->appended)
        return status;

    struct segment next = {.file.fd = -1};
    uint64_t number = out->segment + 1;
    status = segment_create(journal->directory, journal->directory_id, number);
    if (status == STATUS_OK)
        status = segment_open(&next, journal->directory, journal->directory_id, number, O_RDWR);
    if (status == STATUS_OK) {
        sync_ahead(journal);
        pthread_mutex_lock(&journal->mutex);
        journal->next_segment = &next;
        pthread_cond_signal(&journal->has_work);
        while (journal->next_segment && !journal->failed)
            pthread_cond_wait(&journal->progressed, &journal->mutex);
        if (!journal->next_segment)
            next.file.fd = -1;
        journal->next_segment = NULL;
        *out = journal->start;
        pthread_mutex_unlock(&journal->mutex);
        status = journal_writable(journal);
    }
    disk_close(&next.file);
    return status;
}
