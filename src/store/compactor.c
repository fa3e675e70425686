/* compactor.c: when to take a snapshot.
 *
 * One is due when it would free as much disk as it writes, counting the log and the files of
 * filters that are gone. So snapshots at most double what is written, and the log stays near the
 * size of the filters that change. It is due sooner if the disk would otherwise be too full for it.
 */
#include "store/compactor.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/backup.h"

#define DEFAULT_MIN_LOG_BYTES (64 * MiB)
#define DROP_DELAY_NS UINT64_C(1000000000) /* one look at all filters serves a run of drops */
#define TEND_DELAY_NS UINT64_C(250000000)
#define RETRY_DELAY_NS UINT64_C(10000000000)

struct compactor {
    struct store *store;
    uint64_t min_log_bytes;
    pthread_t thread;
    bool is_running;
    _Atomic uint64_t review_position; /* an append that reaches it asks for a review */
    _Atomic uint64_t file_bytes;      /* of the filter files on disk */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t has_work, finished;
    uint64_t review_at_ns, quiet_until_ns, tend_at_ns;
    uint64_t n_wanted, n_started, n_finished, n_published, last_published;
    bool stopping, lacked_room;
    struct filed *saving;
    struct snapshot_head head;
    enum status last_status;
    char last_failure[STATUS_MESSAGE_BYTES];
};

static void schedule_review(struct compactor *compactor, uint64_t delay_ns)
{
    uint64_t at_ns = max_u64(clock_monotonic_ns() + delay_ns, compactor->quiet_until_ns);
    if (at_ns < compactor->review_at_ns) {
        compactor->review_at_ns = at_ns;
        pthread_cond_signal(&compactor->has_work);
    }
}

/* Asks for a review once the log reaches `position`, which it may have done already. */
static void review_at_position(struct compactor *compactor, uint64_t position)
{
    compactor->review_position = position;
    if (journal_position(compactor->store->journal) >= position)
        schedule_review(compactor, 0);
}

static void retry_later(struct compactor *compactor)
{
    compactor->quiet_until_ns = clock_monotonic_ns() + RETRY_DELAY_NS;
    compactor->review_at_ns = THREAD_FOREVER;
    schedule_review(compactor, 0);
}

/* The position by which a snapshot of this size must begin, or find no room. One that seems too
 * large already is tried only when the disk is full. Until the log has some length, it frees
 * nothing. */
static uint64_t last_chance(const struct compactor *compactor, uint64_t to_write_bytes,
                            uint64_t dead_bytes)
{
    const struct room *room = &compactor->store->room;
    if (to_write_bytes > room_left_bytes(room) + dead_bytes)
        to_write_bytes = 0;
    uint64_t needed_bytes = to_write_bytes + 2 * room->ahead_bytes, limit = room->limit;
    uint64_t least_bytes = room->reserve_bytes - min_u64(dead_bytes, room->reserve_bytes);
    return max_u64(limit - min_u64(needed_bytes, limit), compactor->head.position + least_bytes);
}

/* With no estimate to go by, the next review comes when the log may have taken half of its room. */
static uint64_t first_review_position(const struct compactor *compactor)
{
    const struct room *room = &compactor->store->room;
    return min_u64(compactor->head.position + compactor->min_log_bytes,
                   last_chance(compactor, room_left_bytes(room) / 2, 0));
}

/* These three are called with the mutex held, and let it go while they work. */

/* Files that are kept for a backup must not cost a write or a snapshot its room. */
static void tend_backups(struct compactor *compactor)
{
    bool disk_is_short = room_is_full(&compactor->store->room) || compactor->lacked_room;
    compactor->lacked_room = false;
    compactor->tend_at_ns = THREAD_FOREVER;
    pthread_mutex_unlock(&compactor->mutex);
    bool any_left = backups_tend(compactor->store, filter_clock_ms(), disk_is_short);
    pthread_mutex_lock(&compactor->mutex);
    if (any_left && compactor->tend_at_ns == THREAD_FOREVER)
        compactor->tend_at_ns = clock_monotonic_ns() + TEND_DELAY_NS;
}

static void review(struct compactor *compactor)
{
    compactor->review_at_ns = THREAD_FOREVER;
    if (store_writable(compactor->store) != STATUS_OK)
        return;
    pthread_mutex_unlock(&compactor->mutex);
    uint64_t on_disk_bytes = compactor->file_bytes;
    struct snapshot_sizes sizes;
    enum status status = snapshot_estimate(compactor->store, &sizes);
    pthread_mutex_lock(&compactor->mutex);
    if (status != STATUS_OK) {
        retry_later(compactor);
        return;
    }
    uint64_t dead_bytes = on_disk_bytes - min_u64(sizes.file_bytes, on_disk_bytes);
    uint64_t worth_bytes = max_u64(compactor->min_log_bytes, sizes.to_write_bytes);
    uint64_t due = compactor->head.position + worth_bytes - min_u64(dead_bytes, worth_bytes);
    due = min_u64(due, last_chance(compactor, sizes.to_write_bytes, dead_bytes));
    if (journal_position(compactor->store->journal) >= due)
        compactor->n_wanted = compactor->n_started + 1;
    else
        review_at_position(compactor, due);
}

static void take_snapshot(struct compactor *compactor)
{
    compactor->n_started++;
    compactor->store->abandoned = false;
    uint64_t first_new_file = compactor->store->last_number + 1;
    for (const struct filed *filed = compactor->saving; filed; filed = filed->saving.next)
        first_new_file = min_u64(first_new_file, filed->saving.number);
    uint64_t old_file_bytes = compactor->file_bytes, new_file_bytes = 0;
    pthread_mutex_unlock(&compactor->mutex);

    if (old_file_bytes > 0)
        snapshot_delete_dead_files(compactor->store, first_new_file);
    struct snapshot_head head;
    enum status status = snapshot_write(compactor->store, first_new_file, &head, &new_file_bytes);
    bool abandoned = status != STATUS_OK && compactor->store->abandoned;
    if (status != STATUS_OK && !abandoned)
        log_warning("the snapshot failed, so the log goes on growing: %s", status_message());

    pthread_mutex_lock(&compactor->mutex);
    if (abandoned) {
        compactor->n_started--; /* so it is still wanted */
        return;
    }
    compactor->n_finished++;
    compactor->last_status = status;
    compactor->lacked_room = status == STATUS_IO;
    compactor->tend_at_ns = 0;
    if (status == STATUS_OK) {
        compactor->head = head;
        compactor->n_published++;
        compactor->last_published = compactor->n_finished;
        compactor->file_bytes += new_file_bytes - old_file_bytes;
        compactor->quiet_until_ns = 0;
        review_at_position(compactor, first_review_position(compactor));
    } else {
        snprintf(compactor->last_failure, sizeof compactor->last_failure, "%s", status_message());
        retry_later(compactor);
    }
    pthread_cond_broadcast(&compactor->finished);
    pthread_mutex_unlock(&compactor->mutex);
    journal_notify(compactor->store->journal);
    pthread_mutex_lock(&compactor->mutex);
}

static void *run(void *argument)
{
    struct compactor *compactor = argument;
    pthread_mutex_lock(&compactor->mutex);
    while (!compactor->stopping) {
        if (clock_monotonic_ns() >= compactor->tend_at_ns)
            tend_backups(compactor);
        else if (compactor->n_wanted > compactor->n_started)
            take_snapshot(compactor);
        else if (clock_monotonic_ns() >= compactor->review_at_ns)
            review(compactor);
        else
            thread_wait_until(&compactor->has_work, &compactor->mutex,
                              min_u64(compactor->review_at_ns, compactor->tend_at_ns));
    }
    pthread_mutex_unlock(&compactor->mutex);
    return NULL;
}

enum status compactor_start(struct store *store, uint64_t min_log_bytes,
                            const struct snapshot_head *head, uint64_t file_bytes)
{
    struct compactor *compactor = store->compactor;
    if (!compactor) {
        if (!(compactor = store->compactor = malloc(sizeof *compactor)))
            return fail_no_memory();
        *compactor = (struct compactor){
            .store = store,
            .min_log_bytes =
                min_log_bytes ? min_u64(min_log_bytes, INT64_MAX) : DEFAULT_MIN_LOG_BYTES,
            .mutex = PTHREAD_MUTEX_INITIALIZER,
            .has_work = PTHREAD_COND_INITIALIZER,
            .finished = PTHREAD_COND_INITIALIZER,
        };
    }
    pthread_mutex_lock(&compactor->mutex);
    compactor->stopping = false;
    compactor->file_bytes = file_bytes;
    compactor->review_at_ns = THREAD_FOREVER;
    compactor->head = *head;
    /* Files of filters that an earlier run dropped are looked for at the first append. */
    compactor->review_position = file_bytes ? 0 : first_review_position(compactor);
    pthread_mutex_unlock(&compactor->mutex);
    enum status status = thread_start(&compactor->thread, "snapshot", run, compactor);
    compactor->is_running = status == STATUS_OK;
    return status;
}

void compactor_stop(struct compactor *compactor)
{
    if (!compactor || !compactor->is_running)
        return;
    compactor->is_running = false;
    pthread_mutex_lock(&compactor->mutex);
    compactor->stopping = true;
    compactor->store->abandoned = true;
    pthread_cond_signal(&compactor->has_work);
    pthread_mutex_unlock(&compactor->mutex);
    pthread_join(compactor->thread, NULL);
    backups_tend(compactor->store, INT64_MAX, false);
}

void compactor_note_commit(struct compactor *compactor, bool drops, uint64_t position)
{
    bool is_due = position >= compactor->review_position;
    bool is_full = room_is_full(&compactor->store->room);
    if (!is_due && !drops && !is_full)
        return;
    pthread_mutex_lock(&compactor->mutex);
    if (is_due)
        compactor->review_position = UINT64_MAX;
    if (is_full && drops) /* the last snapshot's failure says nothing about the next */
        compactor->quiet_until_ns = 0;
    /* With no files to free, a drop matters only if it makes a snapshot of a long log cheaper. */
    if (is_due || is_full || compactor->file_bytes > 0 ||
        position >= compactor->head.position + compactor->min_log_bytes ||
        compactor->n_started > compactor->n_finished)
        schedule_review(compactor, is_due ? 0 : DROP_DELAY_NS);
    pthread_mutex_unlock(&compactor->mutex);
}

/* The list of those being saved keeps their files from being deleted. */
enum status store_save_filter(struct store *store, struct stored *stored,
                              const struct filter *filter)
{
    struct compactor *compactor = store->compactor;
    enum status status = stored_make_filed(stored);
    if (status == STATUS_OK)
        status = store_enter(store); /* a new copy may have a file of the same number */
    if (status != STATUS_OK)
        return status;
    struct filed *filed = stored->filed;
    pthread_mutex_lock(&compactor->mutex);
    uint64_t number = ++store->last_number;
    *filed = (struct filed){.file.number = number, .saving = {number, .next = compactor->saving}};
    compactor->saving = filed;
    pthread_mutex_unlock(&compactor->mutex);

    status = snapshot_save_filter(&store->directory, &(struct image_writer){.filter = filter},
                                  &filed->file);
    store_leave(store);
    filed->saving.size_bytes = status == STATUS_OK ? filed->file.size_bytes : 0;
    if (status != STATUS_OK)
        store_end_save(store, stored);
    return status;
}

void store_end_save(struct store *store, struct stored *stored)
{
    struct compactor *compactor = store->compactor;
    pthread_mutex_lock(&compactor->mutex);
    struct filed **link = &compactor->saving;
    while (*link != stored->filed)
        link = &(*link)->saving.next;
    *link = stored->filed->saving.next;
    stored->filed->saving.number = 0;
    compactor->file_bytes += stored->filed->saving.size_bytes;
    schedule_review(compactor, DROP_DELAY_NS);
    pthread_mutex_unlock(&compactor->mutex);
}

enum status store_begin_backup(struct store *store, struct backup_extent *out)
{
    enum status status = store_enter(store);
    if (status != STATUS_OK)
        return status;
    status = backup_begin(store, out);
    store_leave(store);
    pthread_mutex_lock(&store->compactor->mutex);
    store->compactor->tend_at_ns = 0;
    pthread_cond_signal(&store->compactor->has_work);
    pthread_mutex_unlock(&store->compactor->mutex);
    return status;
}

uint64_t store_request_snapshot(struct store *store)
{
    struct compactor *compactor = store->compactor;
    pthread_mutex_lock(&compactor->mutex);
    uint64_t number = compactor->n_wanted = compactor->n_started + 1;
    pthread_cond_signal(&compactor->has_work);
    pthread_mutex_unlock(&compactor->mutex);
    return FIRST_TICKET + number;
}

/* For a snapshot that has finished. Call it with the mutex held. */
static enum status status_of(const struct compactor *compactor, uint64_t number)
{
    return compactor->last_published >= number
               ? STATUS_OK
               : fail_with(compactor->last_status, "%s", compactor->last_failure);
}

enum durability compactor_outcome(struct compactor *compactor, uint64_t ticket)
{
    uint64_t number = ticket - FIRST_TICKET;
    enum durability outcome = DURABILITY_PENDING;
    pthread_mutex_lock(&compactor->mutex);
    if (compactor->n_finished >= number) {
        outcome = status_of(compactor, number) == STATUS_OK ? DURABILITY_DONE : DURABILITY_FAILED;
    } else if (compactor->stopping) { /* a replica may fail to load its copy for any time */
        status_describe("the data directory is being loaded");
        outcome = DURABILITY_FAILED;
    }
    pthread_mutex_unlock(&compactor->mutex);
    return outcome;
}

enum status store_snapshot(struct store *store)
{
    struct compactor *compactor = store->compactor;
    uint64_t number = store_request_snapshot(store) - FIRST_TICKET;
    pthread_mutex_lock(&compactor->mutex);
    while (compactor->n_finished < number)
        pthread_cond_wait(&compactor->finished, &compactor->mutex);
    enum status status = status_of(compactor, number);
    pthread_mutex_unlock(&compactor->mutex);
    return status;
}

enum status store_snapshot_in_background(struct store *store)
{
    struct store_stats stats;
    compactor_stats(store->compactor, &stats);
    enum status status = store_writable(store);
    if (status == STATUS_OK && stats.snapshot_running)
        status = fail_with(STATUS_BUSY, "a snapshot is already in progress");
    if (status == STATUS_OK)
        store_request_snapshot(store);
    return status;
}

void store_restart_snapshot(struct store *store)
{
    store->abandoned = true;
}

void compactor_stats(struct compactor *compactor, struct store_stats *out)
{
    pthread_mutex_lock(&compactor->mutex);
    uint64_t position = journal_position(compactor->store->journal);
    out->log_bytes = position - min_u64(compactor->head.position, position);
    out->n_snapshots = compactor->n_published;
    out->last_snapshot_unix_ms = compactor->head.unix_ms;
    out->snapshot_running = compactor->n_wanted > compactor->n_finished;
    out->last_snapshot_failed = compactor->last_status != STATUS_OK;
    pthread_mutex_unlock(&compactor->mutex);
}
