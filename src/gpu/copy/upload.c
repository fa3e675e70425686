/* upload.c: sending all marked lines of a withdrawn copy, be it new or left behind by writes.
 *
 * Threads take pieces of the tables in turn, and hold the read lock for one patch at most. A line
 * that changes after its piece was read is marked again, so the order of arrival is no matter. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "gpu/copy/card_copy.h"

enum {
    PIECE_LINES = PATCH_MAX_RANGES * RANGE_LINES, /* 16 MiB */
    MAX_THREADS = 8,                              /* enough to fill the bus */
};

struct upload {
    struct card_copy *copy;
    const _Atomic bool *stop;
    _Atomic uint64_t next_piece;
    _Atomic bool failed;
    char failure[STATUS_MESSAGE_BYTES];
};

/* With the read lock. Takes marks from *line on, up to `end_line` or until the patch is full. */
static void take_marks(struct card_copy *copy, size_t table_index, uint64_t *line,
                       uint64_t end_line, uint64_t *line_ids, struct card_queue *queue)
{
    struct card_table *table = &copy->tables[table_index];
    size_t n_lines = 0;
    for (; *line < end_line && queue->n_lines + n_lines + 64 <= PATCH_MAX_LINES; *line += 64) {
        uint64_t marks = table->upload_all ? UINT64_MAX >> (64 - min_u64(end_line - *line, 64))
                                           : table->marks[*line / 64];
        if (table->home == HOME_MANAGED)
            marks &= *line % RANGE_LINES == 0;
        if (marks)
            table->marks[*line / 64] = 0;
        for (; marks; marks &= marks - 1)
            line_ids[n_lines++] = card_copy_line_id(table_index, *line + __builtin_ctzll(marks));
    }
    card_copy_gather(copy, line_ids, n_lines, queue);
}

/* A new layer's pages are untouched. Reading them would map the shared zero page, and leave writers
 * to fault each one in under the write lock, before Linux 6.13 as small pages. Only a hint. */
static void populate(const struct card_table *table, uint64_t first_line, uint64_t end_line)
{
    uint64_t line_bytes = max_u64(table->sieve.fold, 1) * LINE_BYTES;
    uint64_t end_byte = min_u64(end_line * line_bytes, table->layer.size_bytes);
    (void)madvise((char *)table->layer.table + first_line * line_bytes,
                  end_byte - first_line * line_bytes, MADV_POPULATE_WRITE);
}

static bool find_piece(struct upload *upload, size_t *table_index, uint64_t *first_line)
{
    uint64_t piece = upload->next_piece++;
    for (size_t i = 0; i < upload->copy->n_tables; i++) {
        uint64_t n_pieces = divide_up(upload->copy->tables[i].sieve.n_lines, PIECE_LINES);
        if (piece < n_pieces) {
            *table_index = i;
            *first_line = piece * PIECE_LINES;
            return !upload->failed && !*upload->stop;
        }
        piece -= n_pieces;
    }
    return false;
}

static void upload_pieces(struct upload *upload, struct card_queue *queue, uint64_t *line_ids)
{
    struct card_copy *copy = upload->copy;
    enum status status = STATUS_OK;
    size_t index;
    uint64_t line;
    while (status == STATUS_OK && find_piece(upload, &index, &line)) {
        uint64_t end_line = min_u64(line + PIECE_LINES, copy->tables[index].sieve.n_lines);
        if (!copy->tables[index].verified)
            populate(&copy->tables[index], line, end_line);
        while (status == STATUS_OK && line < end_line) {
            rwlock_read(copy->lock);
            take_marks(copy, index, &line, end_line, line_ids, queue);
            rwlock_end_read(copy->lock);
            if (line < end_line || queue->n_ranges > 0)
                status = card_queue_flush(queue);
        }
    }
    if (status == STATUS_OK)
        status = card_queue_flush(queue);
    if (status != STATUS_OK) {
        if (!atomic_exchange(&upload->failed, true))
            snprintf(upload->failure, sizeof upload->failure, "%s", status_message());
        card_queue_quiesce(queue);
    }
}

/* A helper that cannot start leaves its share to the others. */
static void *help_upload(void *context)
{
    struct upload *upload = context;
    struct card *card = upload->copy->card;
    uint64_t *line_ids = malloc(PATCH_MAX_LINES * sizeof *line_ids);
    struct card_queue queue;
    if (line_ids && card_select(card) == STATUS_OK && card_queue_open(&queue, card) == STATUS_OK) {
        upload_pieces(upload, &queue, line_ids);
        card_queue_close(&queue);
    }
    free(line_ids);
    return NULL;
}

/* Starts a new list, and returns about how many lines are marked. */
static uint64_t begin_upload(struct card_copy *copy)
{
    uint64_t n_lines = 0;
    rwlock_read(copy->lock);
    for (size_t i = 0; i < copy->n_tables; i++) {
        struct card_table *table = &copy->tables[i];
        if (table->home == HOME_PINNED)
            continue;
        n_lines += table->all_marked ? table->sieve.n_lines : table->n_unlisted;
        table->upload_all = table->all_marked;
        table->all_marked = false;
        table->n_unlisted = 0;
    }
    copy->n_listed = copy->n_listed_ranges = 0;
    copy->overflowed = false;
    rwlock_end_read(copy->lock);
    return n_lines;
}

enum status card_copy_upload(struct card_copy *copy, struct card_queue *queue,
                             const _Atomic bool *stop)
{
    uint64_t *line_ids = malloc(PATCH_MAX_LINES * sizeof *line_ids);
    if (!line_ids)
        return fail_no_memory();
    /* Half the cores stay free for the lookups that the CPU answers meanwhile. */
    uint64_t n_cores = max_u64(thread_usable_cores() / 2, 2);
    uint64_t n_threads = min_u64(begin_upload(copy) / PIECE_LINES, min_u64(n_cores, MAX_THREADS));

    struct upload upload = {.copy = copy, .stop = stop};
    pthread_t helpers[MAX_THREADS];
    size_t n_helpers = 0;
    while (n_helpers + 1 < n_threads &&
           pthread_create(&helpers[n_helpers], NULL, help_upload, &upload) == 0)
        n_helpers++;
    upload_pieces(&upload, queue, line_ids);
    while (n_helpers > 0)
        pthread_join(helpers[--n_helpers], NULL);
    free(line_ids);
    return upload.failed ? fail_with(STATUS_GPU, "%s", upload.failure) : STATUS_OK;
}
