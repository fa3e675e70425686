/* upload.c: threads take spans of the tables in turn, and hold the read lock for one patch at most.
 * A line that changes after its span was read is dirty again, so patches may land in any order. */
#include <sys/mman.h>

#include "base/thread.h"
#include "gpu/copy/card_copy.h"

enum {
    SPAN_LINES = PATCH_MAX_RANGES * RANGE_LINES, /* 16 MiB */
    MAX_THREADS = 8,                             /* enough to fill the bus */
};

struct upload {
    struct card_copy *copy;
    _Atomic uint64_t next_span;
    struct failure failure;
};

/* A new layer's pages are untouched. Reading them would map the shared zero page, and leave writers
 * to fault each one in under the write lock, before Linux 6.13 as small pages. Only a hint. */
static void populate(const struct card_table *table, uint64_t first_line, uint64_t end_line)
{
    uint64_t line_bytes = max_u64(table->sieve.fold, 1) * LINE_BYTES;
    uint64_t end_byte = min_u64(end_line * line_bytes, table->layer.size_bytes);
    (void)madvise((char *)table->layer.table + first_line * line_bytes,
                  end_byte - first_line * line_bytes, MADV_POPULATE_WRITE);
}

static bool find_span(struct upload *upload, size_t *table_index, uint64_t *first_line)
{
    uint64_t span = upload->next_span++;
    for (size_t i = 0; i < upload->copy->n_tables; i++) {
        uint64_t n_spans = divide_up(upload->copy->tables[i].sieve.n_lines, SPAN_LINES);
        if (span < n_spans) {
            *table_index = i;
            *first_line = span * SPAN_LINES;
            return upload->failure.status == STATUS_OK && !upload->copy->leaving;
        }
        span -= n_spans;
    }
    return false;
}

static void upload_spans(struct upload *upload, struct card_queue *queue)
{
    struct card_copy *copy = upload->copy;
    enum status status = STATUS_OK;
    size_t index;
    uint64_t line;
    while (status == STATUS_OK && find_span(upload, &index, &line)) {
        uint64_t end_line = min_u64(line + SPAN_LINES, copy->tables[index].sieve.n_lines);
        if (!copy->tables[index].verified)
            populate(&copy->tables[index], line, end_line);
        while (status == STATUS_OK && line < end_line) {
            rwlock_read(copy->lock);
            line = dirty_lines_take_span(&copy->dirty, index, line, end_line, queue);
            rwlock_end_read(copy->lock);
            if (line < end_line || queue->n_ranges > 0)
                status = card_queue_flush(queue);
        }
    }
    if (status == STATUS_OK)
        status = card_queue_flush(queue);
    if (status != STATUS_OK) {
        failure_note(&upload->failure, STATUS_GPU);
        card_queue_quiesce(queue);
    }
}

/* A helper that cannot start leaves its share to the others. */
static void *help_upload(void *context)
{
    struct upload *upload = context;
    struct card *card = upload->copy->card;
    struct card_queue queue;
    if (card_select(card) == STATUS_OK && card_queue_open(&queue, card) == STATUS_OK) {
        upload_spans(upload, &queue);
        card_queue_close(&queue);
    }
    return NULL;
}

enum status upload_copy(struct card_copy *copy, struct card_queue *queue)
{
    rwlock_read(copy->lock);
    uint64_t n_lines = dirty_lines_begin_upload(&copy->dirty);
    rwlock_end_read(copy->lock);
    /* Half the cores stay free for the lookups that the CPU answers meanwhile. */
    uint64_t n_cores = max_u64(thread_usable_cores() / 2, 2);
    uint64_t n_threads = min_u64(n_lines / SPAN_LINES, min_u64(n_cores, MAX_THREADS));

    struct upload upload = {.copy = copy};
    pthread_t helpers[MAX_THREADS];
    size_t n_helpers = 0;
    while (n_helpers + 1 < n_threads &&
           pthread_create(&helpers[n_helpers], NULL, help_upload, &upload) == 0)
        n_helpers++;
    upload_spans(&upload, queue);
    while (n_helpers > 0)
        pthread_join(helpers[--n_helpers], NULL);
    return failure_report(&upload.failure);
}
