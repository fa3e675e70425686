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
    N_PARTS = 256,
    CHUNK_DIGESTS = SPOOL_BATCH_DIGESTS / 2,
    MAX_THREADS = 16,    /* at 20 bytes a digest, their sets take 1.25 bytes for each of all keys */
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
    struct disk_file file;
    struct part parts[N_PARTS];
    uint64_t last_chunks[N_PARTS][CHUNK_DIGESTS + STAGGER_DIGESTS];
};

enum status spool_new(const char *beside_path, struct spool **out)
{
    struct spool *spool = calloc(1, sizeof *spool);
    if (!spool)
        return fail_no_memory();
    spool->beside_path = beside_path;
    spool->file.fd = -1;
    for (size_t i = 0; i < N_PARTS; i++)
        spool->parts[i].last = spool->last_chunks[i];
    *out = spool;
    return STATUS_OK;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    for (size_t i = 0; i < N_PARTS; i++)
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

enum status spool_add(struct spool *spool, const uint64_t *digests, size_t n_digests)
{
    for (size_t i = 0; i < n_digests; i++) {
        struct part *part = &spool->parts[digests[i] >> 56];
        /* Most repeats come close together, and these cost no disk. */
        if (part->n_last > 0 && part->last[part->n_last - 1] == digests[i])
            continue;
        part->last[part->n_last++] = digests[i];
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

/* Each chunk shrinks where it lies. */
static enum status drop_repeats_in(const struct spool *spool, struct part *part,
                                   struct digest_set *set)
{
    uint64_t digests[CHUNK_DIGESTS];
    digest_set_clear(set);
    for (size_t i = 0; i < count_chunks(part); i++) {
        struct chunk *chunk = chunk_at(part, i);
        enum status status = read_chunk(spool, chunk, digests);
        if (status == STATUS_OK)
            status = digest_set_keep_new(set, digests, &chunk->n_digests);
        if (status == STATUS_OK && chunk->n_digests < CHUNK_DIGESTS)
            status = disk_write(&spool->file, chunk->offset, digests,
                                chunk->n_digests * sizeof *digests);
        if (status != STATUS_OK)
            return status;
    }
    return digest_set_keep_new(set, part->last, &part->n_last);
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
        struct digest_set set = {0};
#pragma omp for schedule(dynamic) nowait
        for (size_t i = 0; i < N_PARTS; i++)
            if (failure.status == STATUS_OK) {
                failure_note(&failure, drop_repeats_in(spool, &spool->parts[i], &set));
                n_kept += set.n_digests;
            }
        digest_set_free(&set);
    }
    *n_distinct = n_kept;
    return failure_report(&failure);
}

static enum status visit_part(const struct spool *spool, const struct part *part,
                              spool_visit_fn *visit, void *context)
{
    uint64_t digests[SPOOL_BATCH_DIGESTS];
    size_t n_digests = part->n_last;
    memcpy(digests, part->last, n_digests * sizeof *digests);
    for (size_t i = 0; i < count_chunks(part); i++) {
        const struct chunk *chunk = chunk_at(part, i);
        if (n_digests + chunk->n_digests > SPOOL_BATCH_DIGESTS) {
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

enum status spool_visit(const struct spool *spool, spool_visit_fn *visit, void *context)
{
    struct failure failure = {0};
#pragma omp parallel for schedule(dynamic) num_threads(team_size(spool, N_PARTS))
    for (size_t i = 0; i < N_PARTS; i++)
        if (failure.status == STATUS_OK)
            failure_note(&failure, visit_part(spool, &spool->parts[i], visit, context));
    return failure_report(&failure);
}
