/* base_spool.c: the file has a line for each record. A line feed is no base, so no key spans two,
 * and the file can be cut anywhere, into chunks that overlap by K - 1 bytes. */
#include "cli/base_spool.h"

#include <math.h>

#include "base/thread.h"
#include "cli/filter_files.h"
#include "filter/keys/records.h"

enum {
    CHUNK_BYTES = 8 * BULK_BATCH_KEYS,
    MAX_SAMPLE_KEYS = 1500000, /* a spool keeps these in memory */
    MARGIN_SIGMAS = 6,         /* the count is too low in one build in 10^9 */
};

void base_spool_free(struct base_spool *spool)
{
    disk_close(&spool->file);
    buffer_free(&spool->text);
}

enum status base_spool_add(struct base_spool *spool, const struct keys *records)
{
    spool->text.size = 0;
    for (size_t i = 0; i < records->n_keys; i++) {
        struct bytes bases = keys_item(records, i);
        buffer_append(&spool->text, bases.data, bases.size);
        buffer_append(&spool->text, "\n", 1);
    }
    enum status status = spool->text.failed ? STATUS_NO_MEMORY : STATUS_OK;
    if (status == STATUS_OK && spool->file.fd < 0)
        status = filter_files_open_scratch(spool->beside_path, &spool->file);
    return status == STATUS_OK
               ? filter_files_append(&spool->file, spool->text.data, spool->text.size)
               : status;
}

static enum status visit_chunk(const struct base_spool *spool, uint64_t offset, digests_fn *visit,
                               void *context)
{
    char text[CHUNK_BYTES + KEY_MAX_SPAN];
    uint64_t digests[BULK_BATCH_KEYS];
    size_t size = min_u64(spool->file.size_bytes - offset, CHUNK_BYTES + spool->format.span - 1);
    enum status status = disk_read(&spool->file, offset, text, size);
    struct record_cut cut;
    record_cut_start(&cut, spool->format, (struct bytes){text, size});
    for (size_t n; status == STATUS_OK && (n = record_cut_next(&cut, digests, COUNT_OF(digests)));)
        visit(context, digests, n);
    return status;
}

enum status base_spool_visit(const struct base_spool *spool, digests_fn *visit, void *context)
{
    struct failure failure = {0};
#pragma omp parallel for schedule(dynamic) if (spool->file.size_bytes > MiB)
    for (uint64_t offset = 0; offset < spool->file.size_bytes; offset += CHUNK_BYTES)
        if (failure.status == STATUS_OK)
            failure_note(&failure, visit_chunk(spool, offset, visit, context));
    return failure_report(&failure);
}

/* The digests that end in some zero bits. A key is in it with all its repeats, or not at all. */
struct sample {
    uint64_t mask;
    _Atomic uint64_t n_offered;
    pthread_mutex_t mutex; /* guards `spool` */
    struct spool *spool;
    struct failure failure;
};

static void offer(void *context, const uint64_t *digests, size_t n_digests)
{
    struct sample *sample = context;
    uint64_t kept[BULK_BATCH_KEYS], mask = sample->mask;
    size_t n_kept = 0;
    for (size_t i = 0; i < n_digests; i++) {
        kept[n_kept] = digests[i];
        n_kept += (digests[i] & mask) == 0;
    }
    sample->n_offered += n_digests;
    pthread_mutex_lock(&sample->mutex);
    if (sample->failure.status == STATUS_OK)
        failure_note(&sample->failure, spool_add(sample->spool, kept, n_kept));
    pthread_mutex_unlock(&sample->mutex);
}

/* Samples one distinct key in `step`, a power of 2. */
static enum status count_by_sample(struct base_spool *spool, uint64_t step, uint64_t *n_sampled)
{
    struct sample sample = {.mask = step - 1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    enum status status = spool_new(spool->beside_path, 2, &sample.spool);
    if (status == STATUS_OK)
        status = base_spool_visit(spool, offer, &sample);
    if (status == STATUS_OK && (status = failure_report(&sample.failure)) == STATUS_OK)
        status = spool_drop_repeats(sample.spool, n_sampled);
    spool_free(sample.spool);
    spool->n_keys = sample.n_offered;
    spool->is_exact = step == 1;
    return status;
}

enum status base_spool_count(struct base_spool *spool, uint64_t capacity)
{
    uint64_t step = 1, n_sampled = 0;
    while (spool->file.size_bytes / step > MAX_SAMPLE_KEYS)
        step *= 2;
    enum status status = count_by_sample(spool, step, &n_sampled);
    uint64_t margin =
        step > 1 ? (uint64_t)(MARGIN_SIGMAS * (sqrt((double)n_sampled) + MARGIN_SIGMAS)) : 0;
    spool->n_distinct = min_u64((n_sampled + margin) * step, spool->n_keys);
    bool is_in_doubt = step > 1 && capacity > 0 && capacity < spool->n_distinct &&
                       n_sampled <= capacity / step + margin;
    return status == STATUS_OK && is_in_doubt ? count_by_sample(spool, 1, &spool->n_distinct)
                                              : status;
}
