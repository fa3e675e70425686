/* spool.c: digests are sorted by their top byte into parts, so that a repeat can only be in the
 * same part, and a set of one part's distinct digests is 1/256 of the whole. A part is a list of
 * chunks in the one file, and a last chunk in memory. */
#include "cli/spool.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/thread.h"
#include "cli/digest_set.h"
#include "cli/filter_files.h"

enum {
    CHUNK_DIGESTS = BULK_BATCH_KEYS / 2,
    MAX_THREADS = 16,
    SET_BYTES_PER_DIGEST = 20, /* so the threads' sets want 1.25 bytes for each of all keys */
    MIN_SET_DIGESTS = 1 << 18,
    STAGGER_DIGESTS = 8, /* keeps the parts' ends out of one another's cache sets */
};

struct chunk {
    uint64_t offset;
    size_t n_digests;
};

struct part {
    uint64_t *last;
    size_t n_last;
    struct buffer chunks; /* of struct chunk */
};

struct spool {
    const char *beside_path;
    double bytes_per_digest;
    struct disk_file file;
    struct part parts[SPOOL_PARTS];
    uint64_t last_chunks[SPOOL_PARTS][CHUNK_DIGESTS + STAGGER_DIGESTS];
};

enum status spool_new(const char *beside_path, double bytes_per_digest, struct spool **out)
{
    struct spool *spool = calloc(1, sizeof *spool);
    if (!spool)
        return fail_no_memory();
    spool->beside_path = beside_path;
    spool->bytes_per_digest = bytes_per_digest;
    spool->file.fd = -1;
    for (size_t i = 0; i < SPOOL_PARTS; i++)
        spool->parts[i].last = spool->last_chunks[i];
    *out = spool;
    return STATUS_OK;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    for (size_t i = 0; i < SPOOL_PARTS; i++)
        buffer_free(&spool->parts[i].chunks);
    disk_close(&spool->file);
    free(spool);
}

static enum status spill(struct spool *spool, struct part *part)
{
    enum status status = spool->file.fd < 0
                             ? filter_files_open_scratch(spool->beside_path, &spool->file)
                             : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    struct chunk chunk = {spool->file.size_bytes, part->n_last};
    buffer_append(&part->chunks, &chunk, sizeof chunk);
    if (part->chunks.failed)
        return STATUS_NO_MEMORY;
    part->n_last = 0;
    return filter_files_append(&spool->file, part->last, chunk.n_digests * sizeof *part->last);
}

static size_t part_of(uint64_t digest)
{
    return multiply_high(digest, SPOOL_PARTS);
}

enum status spool_add(struct spool *spool, const uint64_t *digests, size_t n_digests)
{
    for (size_t i = 0; i < n_digests; i++) {
        struct part *part = &spool->parts[part_of(digests[i])];
        /* Most repeats come close together, and these cost no disk. */
        if (part->n_last > 0 && part->last[part->n_last - 1] == digests[i])
            continue;
        part->last[part->n_last++] = digests[i];
        __builtin_prefetch(part->last + part->n_last + STAGGER_DIGESTS, 1);
        enum status status = part->n_last == CHUNK_DIGESTS ? spill(spool, part) : STATUS_OK;
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}

static size_t count_chunks(const struct part *part)
{
    return part->chunks.size / sizeof(struct chunk);
}

static struct chunk *chunk_at(const struct part *part, size_t index)
{
    return (struct chunk *)part->chunks.data + index;
}

static enum status read_chunk(const struct spool *spool, const struct chunk *chunk, uint64_t *to)
{
    return disk_read(&spool->file, chunk->offset, to, chunk->n_digests * sizeof *to);
}

/* A set that would grow too large takes the digests in several passes, by their mix64(). */
struct pass {
    struct digest_set set;
    uint64_t first, extent; /* takes from `first` to `first + extent` */
};

static enum status drop_from(struct pass *pass, uint64_t *digests, size_t *n_digests)
{
    size_t n_others = 0;
    for (size_t i = 0; pass->extent < UINT64_MAX && i < *n_digests; i++) {
        uint64_t digest = digests[i];
        digests[i] = digests[n_others];
        digests[n_others] = digest;
        n_others += mix64(digest) - pass->first > pass->extent;
    }
    size_t n_own = *n_digests - n_others;
    enum status status = digest_set_keep_new(&pass->set, digests + n_others, &n_own);
    *n_digests = n_others + n_own;
    return status;
}

/* Each chunk shrinks where it lies. Stops once the set has more than `max_digests`. */
static enum status run_pass(const struct spool *spool, struct part *part, struct pass *pass,
                            uint64_t max_digests)
{
    uint64_t digests[CHUNK_DIGESTS];
    digest_set_clear(&pass->set);
    for (size_t i = 0; i < count_chunks(part) && pass->set.n_digests <= max_digests; i++) {
        struct chunk *chunk = chunk_at(part, i);
        size_t n_before = chunk->n_digests;
        enum status status = read_chunk(spool, chunk, digests);
        if (status == STATUS_OK)
            status = drop_from(pass, digests, &chunk->n_digests);
        if (status == STATUS_OK && chunk->n_digests < n_before)
            status = disk_write(&spool->file, chunk->offset, digests,
                                chunk->n_digests * sizeof *digests);
        if (status != STATUS_OK)
            return status;
    }
    return drop_from(pass, part->last, &part->n_last);
}

static enum status drop_repeats_in(const struct spool *spool, struct part *part, struct pass *pass,
                                   _Atomic uint64_t *n_kept)
{
    uint64_t n_chunks = max_u64(count_chunks(part), spool->file.size_bytes / sizeof *part->last /
                                                        CHUNK_DIGESTS / MAX_THREADS);
    uint64_t max_digests =
        max_u64((uint64_t)(spool->bytes_per_digest * (double)(n_chunks * CHUNK_DIGESTS) /
                           SET_BYTES_PER_DIGEST),
                MIN_SET_DIGESTS);
    pass->first = 0;
    pass->extent = UINT64_MAX;
    for (;;) {
        enum status status = run_pass(spool, part, pass, max_digests);
        if (status != STATUS_OK)
            return status;
        if (pass->set.n_digests > max_digests) {
            pass->extent /= 2;
            continue;
        }
        *n_kept += pass->set.n_digests;
        if ((pass->first += pass->extent + 1) == 0)
            return STATUS_OK;
        pass->extent = (pass->first & -pass->first) - 1; /* the other half of some earlier pass */
    }
}

/* A team costs more than it saves on what fitted in memory. */
static int team_size(const struct spool *spool, int max_threads)
{
    return spool->file.fd < 0 ? 1 : (int)min_u64(omp_get_max_threads(), max_threads);
}

enum status spool_drop_repeats(struct spool *spool, uint64_t *n_distinct)
{
    _Atomic uint64_t n_kept = 0;
    struct failure failure = {0};
#pragma omp parallel num_threads(team_size(spool, MAX_THREADS))
    {
        struct pass pass = {0};
#pragma omp for schedule(dynamic) nowait
        for (size_t i = 0; i < SPOOL_PARTS; i++)
            if (failure.status == STATUS_OK)
                failure_note(&failure, drop_repeats_in(spool, &spool->parts[i], &pass, &n_kept));
        digest_set_free(&pass.set);
    }
    *n_distinct = n_kept;
    return failure_report(&failure);
}

/* Takes every `n_slices`th chunk. */
static enum status visit_slice(const struct spool *spool, const struct part *part, size_t slice,
                               size_t n_slices, digests_fn *visit, void *context)
{
    uint64_t digests[BULK_BATCH_KEYS];
    size_t n_digests = slice == 0 ? part->n_last : 0;
    memcpy(digests, part->last, n_digests * sizeof *digests);
    for (size_t i = slice; i < count_chunks(part); i += n_slices) {
        const struct chunk *chunk = chunk_at(part, i);
        if (n_digests + chunk->n_digests > BULK_BATCH_KEYS) {
            visit(context, digests, n_digests);
            n_digests = 0;
        }
        enum status status = read_chunk(spool, chunk, digests + n_digests);
        if (status != STATUS_OK)
            return status;
        n_digests += chunk->n_digests;
    }
    visit(context, digests, n_digests);
    return STATUS_OK;
}

enum status spool_visit(const struct spool *spool, struct digest_range range, digests_fn *visit,
                        void *context)
{
    size_t first = part_of(range.first), n_parts = part_of(range.last) - first + 1;
    size_t n_slices = SPOOL_PARTS / n_parts;
    struct failure failure = {0};
#pragma omp parallel for schedule(dynamic) num_threads(team_size(spool, SPOOL_PARTS))
    for (size_t i = 0; i < n_parts * n_slices; i++)
        if (failure.status == STATUS_OK)
            failure_note(&failure, visit_slice(spool, &spool->parts[first + i / n_slices],
                                               i % n_slices, n_slices, visit, context));
    return failure_report(&failure);
}
