/* pipeline.c: a batch is read, cut, judged, packed and written.
 *
 * A few shards are under way at once, each in a lane. Reading and writing go in order within a
 * lane, and any worker cuts or packs any batch. The calling thread judges, in the order of the
 * input. With --read-only there is no order to keep, and whoever cuts a batch also judges it.
 *
 * A failure travels with its batch, since only the writer knows the line's number. */
#include "cli/dedup/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/log.h"
#include "cli/dedup/documents.h"
#include "cli/dedup/history.h"
#include "cli/dedup/packing.h"
#include "cli/dedup/shard.h"
#include "cli/progress.h"
#include "input/line.h"

enum {
    MAX_LANES = 6,
    LANE_SLOTS = 64,
    SPARE_WORKERS = 2, /* for those that wait for the disk */
    THREAD_BYTES = 4 * MiB,
    AMPLE_BATCHES = 4,           /* that wait to be judged */
    USUAL_BATCH_BYTES = 4 * MiB, /* the memory of a larger one is not kept */
};

struct slot {
    struct buffer lines;
    struct batch *batch; /* from cutting to writing */
    uint64_t stored_bytes;
    bool is_last, is_cut, is_packed;
    struct failure failure;
    uint64_t bad_line; /* within the batch, from 1; 0 if no line is to blame */
};

struct lane {
    struct shard *shard;
    struct shard_reader reader;
    struct shard_writer writer;
    struct tally tally; /* the writer's */
    /* How many batches have reached each stage. */
    uint64_t n_read, n_cutting, n_judged, n_packing, n_written;
    size_t held_bytes;
    bool is_reading, is_writing, is_all_read, is_done;
    struct slot slots[LANE_SLOTS];
};

struct pipeline {
    struct seen *seen;
    const struct dedup_settings *settings;
    struct shard *shards;
    uint64_t job;
    size_t n_lanes, n_slots;

    pthread_mutex_t mutex; /* guards the lanes' counts and flags, and the rest of this */
    pthread_cond_t has_work, has_news;
    size_t first, end; /* the shards that are not done; a failure makes its own the end */
    size_t working_bytes, n_busy, n_unjudged; /* workers; batches that are cut */
    struct batch *spares;
    uint64_t done_bytes;
    struct tally *total;
    struct failure failure;
    struct lane lanes[MAX_LANES];
};

struct worker {
    struct pipeline *pipeline;
    pthread_t thread;
    struct packer packer;
    struct filterd_client *client;
};

static struct lane *lane_of(struct pipeline *pipeline, size_t shard)
{
    return &pipeline->lanes[shard % pipeline->n_lanes];
}

static struct slot *slot_of(const struct pipeline *pipeline, struct lane *lane, uint64_t batch)
{
    return &lane->slots[batch % pipeline->n_slots];
}

static bool is_sound(const struct slot *slot)
{
    return slot->failure.status == STATUS_OK;
}

static void free_batch(struct batch *batch)
{
    if (!batch)
        return;
    struct buffer *buffers[] = {&batch->documents, &batch->text,        &batch->text_offsets,
                                &batch->digests,   &batch->key_offsets, &batch->raw_starts,
                                &batch->receipts,  &batch->counts,      &batch->marks,
                                &batch->kept,      &batch->output,      &batch->packed};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    free(batch);
}

static void add_tally(struct tally *sum, const struct tally *part)
{
    sum->n_lines += part->n_lines;
    sum->n_documents += part->n_documents;
    sum->n_dropped += part->n_dropped;
    sum->n_records += part->n_records;
    sum->n_removed += part->n_removed;
    sum->text_bytes += part->text_bytes;
    sum->removed_bytes += part->removed_bytes;
}

/* ---- The stages. Each is entered with the mutex, and lets go of it while it works. ---- */

/* Waking all at once would take the cores from the threads that judge. */
static void leave_to_next_worker(struct pipeline *pipeline)
{
    pthread_cond_signal(&pipeline->has_work);
    pthread_mutex_unlock(&pipeline->mutex);
}

static void read_next(struct pipeline *pipeline, struct lane *lane)
{
    struct slot *slot = slot_of(pipeline, lane, lane->n_read);
    lane->is_reading = true;
    leave_to_next_worker(pipeline);
    uint64_t stored_bytes = lane->reader.stored_bytes;
    *slot = (struct slot){.lines = slot->lines};
    failure_note(&slot->failure, shard_read(&lane->reader, lane->shard, &slot->lines));
    if (slot->failure.status == STATUS_FULL)
        slot->bad_line = line_count(buffer_bytes(&slot->lines)) + 1;
    slot->stored_bytes = lane->reader.stored_bytes - stored_bytes;
    pthread_mutex_lock(&pipeline->mutex);
    lane->is_reading = false;
    lane->is_all_read = slot->is_last = lane->reader.has_ended;
    lane->held_bytes += slot->lines.size;
    lane->n_read++;
}

static enum status cut(struct worker *worker, struct slot *slot)
{
    const struct seen *seen = worker->pipeline->seen;
    bool is_read_only = seen->settings->is_read_only;
    if (!slot->batch && !(slot->batch = calloc(1, sizeof *slot->batch)))
        return fail_no_memory();
    slot->batch->lines = buffer_bytes(&slot->lines);
    enum status status = documents_cut(seen, slot->batch);
    if (status != STATUS_OK)
        slot->bad_line = slot->batch->tally.n_lines;
    return status == STATUS_OK && is_read_only ? seen_screen(seen, &worker->client, slot->batch)
                                               : status;
}

static void cut_next(struct worker *worker, struct lane *lane)
{
    struct pipeline *pipeline = worker->pipeline;
    struct slot *slot = slot_of(pipeline, lane, lane->n_cutting++);
    if ((slot->batch = pipeline->spares))
        pipeline->spares = slot->batch->next;
    pipeline->working_bytes += slot->lines.size;
    leave_to_next_worker(pipeline);
    if (is_sound(slot))
        failure_note(&slot->failure, cut(worker, slot));
    pthread_mutex_lock(&pipeline->mutex);
    slot->is_cut = true;
    pipeline->n_unjudged += !pipeline->settings->is_read_only;
    while (pipeline->settings->is_read_only && lane->n_judged < lane->n_cutting &&
           slot_of(pipeline, lane, lane->n_judged)->is_cut)
        lane->n_judged++;
}

static void pack_next(struct worker *worker, struct lane *lane)
{
    struct pipeline *pipeline = worker->pipeline;
    struct slot *slot = slot_of(pipeline, lane, lane->n_packing++);
    struct batch *batch = slot->batch;
    leave_to_next_worker(pipeline);
    if (is_sound(slot))
        failure_note(&slot->failure, documents_splice(pipeline->settings, batch));
    if (is_sound(slot) && lane->reader.compression[0])
        failure_note(&slot->failure, packer_pack(&worker->packer, lane->reader.compression,
                                                 buffer_bytes(&batch->output), &batch->packed));
    pthread_mutex_lock(&pipeline->mutex);
    slot->is_packed = true;
}

static enum status write_batch(const struct pipeline *pipeline, struct lane *lane,
                               const struct slot *slot)
{
    const char *path = lane->shard->path;
    if (slot->bad_line > 0)
        return fail_with(slot->failure.status, "%s: line %" PRIu64 ": %s", path,
                         lane->tally.n_lines + slot->bad_line, slot->failure.message);
    if (!is_sound(slot))
        return fail_with(slot->failure.status, "%s: %s", path, slot->failure.message);
    const struct batch *batch = slot->batch;
    add_tally(&lane->tally, &batch->tally);
    enum status status =
        shard_write(&lane->writer, lane->shard, pipeline->settings->directory,
                    buffer_bytes(lane->reader.compression[0] ? &batch->packed : &batch->output));
    if (status != STATUS_OK || !slot->is_last)
        return status;
    status = shard_publish(&lane->writer, lane->shard, pipeline->job);
    shard_writer_close(&lane->writer);
    if (status == STATUS_OK && lane->tally.n_dropped == max_u64(lane->tally.n_documents, 1))
        log_warning("all of %s was seen before", path);
    return status;
}

/* Gives the lanes of finished shards to the next ones. */
static void move_on(struct pipeline *pipeline)
{
    for (; pipeline->first < pipeline->end; pipeline->first++) {
        struct lane *lane = lane_of(pipeline, pipeline->first);
        if (!lane->is_done)
            break;
        add_tally(pipeline->total, &lane->tally);
        memset(lane, 0, offsetof(struct lane, slots));
        if (pipeline->first + pipeline->n_lanes < pipeline->end)
            lane->shard = &pipeline->shards[pipeline->first + pipeline->n_lanes];
    }
}

static void fail_from(struct pipeline *pipeline, size_t shard, enum status status)
{
    if (shard >= pipeline->end)
        return;
    pipeline->end = shard;
    pipeline->failure.status = STATUS_OK;
    failure_note(&pipeline->failure, status);
}

static void write_next(struct pipeline *pipeline, struct lane *lane)
{
    struct slot *slot = slot_of(pipeline, lane, lane->n_written);
    lane->is_writing = true;
    leave_to_next_worker(pipeline);
    enum status status = write_batch(pipeline, lane, slot);
    pthread_mutex_lock(&pipeline->mutex);
    if (status != STATUS_OK) {
        fail_from(pipeline, (size_t)(lane->shard - pipeline->shards), status);
        return;
    }
    lane->is_writing = false;
    lane->is_done = slot->is_last;
    lane->n_written++;
    lane->held_bytes -= slot->lines.size;
    pipeline->working_bytes -= slot->lines.size;
    pipeline->done_bytes += slot->stored_bytes;
    if (slot->lines.size <= USUAL_BATCH_BYTES) {
        LL_PREPEND(pipeline->spares, slot->batch);
    } else {
        free_batch(slot->batch);
        buffer_free(&slot->lines);
    }
    slot->batch = NULL;
    move_on(pipeline);
}

/* The oldest shard comes first, and in it the stages that only one thread can work on. */
static bool do_something(struct worker *worker)
{
    struct pipeline *pipeline = worker->pipeline;
    size_t most_bytes = ((size_t)pipeline->settings->n_threads + SPARE_WORKERS) * THREAD_BYTES;
    bool is_in_turn =
        true; /* a batch that is cut out of turn would take the room of those before */
    for (size_t i = pipeline->first;
         i < min_u64(pipeline->end, pipeline->first + pipeline->n_lanes); i++) {
        struct lane *lane = lane_of(pipeline, i);
        bool has_room = pipeline->working_bytes < most_bytes ||
                        (i == pipeline->first && lane->n_cutting == lane->n_written);
        if (!lane->is_writing && lane->n_written < lane->n_packing &&
            slot_of(pipeline, lane, lane->n_written)->is_packed)
            write_next(pipeline, lane);
        else if (!lane->is_reading && !lane->is_all_read && lane->held_bytes < 2 * most_bytes &&
                 lane->n_read < lane->n_written + pipeline->n_slots)
            read_next(pipeline, lane);
        else if (lane->n_packing < lane->n_judged)
            pack_next(worker, lane);
        else if (lane->n_cutting < lane->n_read && is_in_turn && has_room)
            cut_next(worker, lane);
        else {
            is_in_turn &= pipeline->settings->is_read_only ||
                          (lane->is_all_read && lane->n_cutting == lane->n_read);
            continue;
        }
        return true;
    }
    return false;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pipeline *pipeline = worker->pipeline;
    pthread_mutex_lock(&pipeline->mutex);
    size_t n_free_cores = pipeline->settings->n_threads - seen_judging_threads(pipeline->settings);
    while (pipeline->first < pipeline->end) {
        /* While judging sets the pace, a step of it would wait for each core that is taken. */
        bool has_core = pipeline->n_busy++ < n_free_cores || pipeline->n_unjudged < AMPLE_BATCHES;
        bool has_worked = has_core && do_something(worker);
        pipeline->n_busy--;
        if (has_worked)
            pthread_cond_signal(&pipeline->has_news);
        else
            pthread_cond_wait(&pipeline->has_work, &pipeline->mutex);
    }
    pthread_mutex_unlock(&pipeline->mutex);
    packer_free(&worker->packer);
    filterd_client_close(worker->client);
    return NULL;
}

/* ---- The calling thread ---- */

/* Returns the shard that is to be judged next, or SIZE_MAX after a failure. */
static size_t judge_next(struct pipeline *pipeline, size_t shard)
{
    struct lane *lane = lane_of(pipeline, shard);
    struct slot *slot = slot_of(pipeline, lane, lane->n_judged);
    pthread_mutex_unlock(&pipeline->mutex);
    if (is_sound(slot))
        failure_note(&slot->failure, history_enter(pipeline->seen, lane->shard, slot->batch));
    if (is_sound(slot))
        failure_note(&slot->failure, seen_judge(pipeline->seen, slot->batch));
    if (is_sound(slot) && slot->is_last)
        failure_note(&slot->failure, history_finish(pipeline->seen, lane->shard));
    pthread_mutex_lock(&pipeline->mutex);
    lane->n_judged++;
    pipeline->n_unjudged--;
    pthread_cond_signal(&pipeline->has_work);
    return is_sound(slot) ? shard + slot->is_last : SIZE_MAX;
}

/* Only when all that was judged is in its output, so that no file holds the keys of lost text. */
static void save_checkpoint(struct pipeline *pipeline, size_t shard)
{
    while (pipeline->first < min_u64(shard, pipeline->end))
        pthread_cond_wait(&pipeline->has_news, &pipeline->mutex);
    if (pipeline->first < shard)
        return;
    pthread_mutex_unlock(&pipeline->mutex);
    enum status status = seen_checkpoint(pipeline->seen);
    pthread_mutex_lock(&pipeline->mutex);
    if (status != STATUS_OK)
        fail_from(pipeline, shard, status);
}

static void judge_all(struct pipeline *pipeline)
{
    struct progress progress = progress_start("reading");
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < pipeline->end; i++)
        total_bytes += pipeline->shards[i].stored_bytes;
    size_t shard = pipeline->settings->is_read_only ? SIZE_MAX : 0;
    while (pipeline->first < pipeline->end) {
        struct lane *lane = lane_of(pipeline, shard);
        progress_show(&progress, pipeline->done_bytes, total_bytes, 0);
        if (shard >= min_u64(pipeline->end, pipeline->first + pipeline->n_lanes) ||
            lane->n_judged == lane->n_cutting || !slot_of(pipeline, lane, lane->n_judged)->is_cut)
            pthread_cond_wait(&pipeline->has_news, &pipeline->mutex);
        else if (lane->n_judged == 0 && seen_wants_checkpoint(pipeline->seen))
            save_checkpoint(pipeline, shard);
        else
            shard = judge_next(pipeline, shard);
    }
    progress_end(&progress);
}

static void free_pipeline(struct pipeline *pipeline)
{
    for (struct lane *lane = pipeline->lanes; lane < pipeline->lanes + MAX_LANES; lane++) {
        source_close(&lane->reader.source);
        shard_writer_close(&lane->writer);
        for (size_t i = 0; i < LANE_SLOTS; i++) {
            buffer_free(&lane->slots[i].lines);
            free_batch(lane->slots[i].batch);
        }
    }
    struct batch *spare, *next;
    LL_FOREACH_SAFE(pipeline->spares, spare, next)
    free_batch(spare);
    free(pipeline);
}

enum status pipeline_run(struct seen *seen, struct shard *shards, size_t n_shards, uint64_t job,
                         struct tally *total)
{
    size_t n_threads = seen->settings->n_threads, n_workers = 0;
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    struct worker *workers = calloc(n_threads + SPARE_WORKERS, sizeof *workers);
    if (!pipeline || !workers) {
        free(pipeline);
        free(workers);
        return fail_no_memory();
    }
    *pipeline = (struct pipeline){.seen = seen,
                                  .settings = seen->settings,
                                  .shards = shards,
                                  .job = job,
                                  .n_lanes = min_u64(2 + n_threads / 4, MAX_LANES),
                                  .n_slots = min_u64(4 * n_threads, LANE_SLOTS),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .has_work = PTHREAD_COND_INITIALIZER,
                                  .has_news = PTHREAD_COND_INITIALIZER,
                                  .end = n_shards,
                                  .total = total};
    for (size_t i = 0; i < min_u64(n_shards, pipeline->n_lanes); i++)
        pipeline->lanes[i].shard = &shards[i];
    pthread_mutex_lock(&pipeline->mutex);
    for (; n_workers < (n_threads > 1 ? n_threads + SPARE_WORKERS : 1); n_workers++) {
        workers[n_workers].pipeline = pipeline;
        enum status status =
            thread_start(&workers[n_workers].thread, "dedup", work, &workers[n_workers]);
        if (status != STATUS_OK) {
            if (n_workers == 0) /* otherwise fewer will do */
                fail_from(pipeline, 0, status);
            break;
        }
    }
    judge_all(pipeline);
    pthread_cond_broadcast(&pipeline->has_work);
    pthread_mutex_unlock(&pipeline->mutex);
    while (n_workers > 0)
        pthread_join(workers[--n_workers].thread, NULL);
    enum status status = failure_report(&pipeline->failure);
    free_pipeline(pipeline);
    free(workers);
    return status;
}
