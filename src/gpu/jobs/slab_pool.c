/* slab_pool.c: a slab's memory is: words | slack, to the end of a page | starts | bits.
 * Words need few of the bits, and their lists take the rest. */
#include "gpu/jobs/slab_pool.h"

#include <sched.h>
#include <stdlib.h>

#define DEFAULT_POOL_BYTES (96 * MiB)

enum {
    PAGE_BYTES = 4096,
    STARTS_OFFSET = SLAB_KEYS * sizeof(uint64_t) + PAGE_BYTES,
    BITS_OFFSET = STARTS_OFFSET + SLAB_BASES / 8,
    SLAB_BYTES = BITS_OFFSET + SLAB_BITS_BYTES,
};

static void shelf_put(struct slab_shelf *shelf, struct gpu_slab *slab)
{
    pthread_mutex_lock(&shelf->mutex);
    slab->next = shelf->top;
    shelf->top = slab;
    pthread_mutex_unlock(&shelf->mutex);
}

static struct gpu_slab *shelf_take(struct slab_shelf *shelf)
{
    if (!shelf->top)
        return NULL;
    pthread_mutex_lock(&shelf->mutex);
    struct gpu_slab *slab = shelf->top;
    if (slab)
        shelf->top = slab->next;
    pthread_mutex_unlock(&shelf->mutex);
    return slab;
}

enum status slab_pool_open(struct slab_pool *pool, struct card *card)
{
    uint64_t size_bytes = card->options.slab_pool_bytes;
    size_t n_slabs = max_u64((size_bytes ? size_bytes : DEFAULT_POOL_BYTES) / SLAB_BYTES, 1);
    *pool = (struct slab_pool){.unused.mutex = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < N_SLAB_SHELVES; i++)
        pthread_mutex_init(&pool->shelves[i].mutex, NULL);
    enum status status = pinned_new(card, n_slabs * SLAB_BYTES, &pool->memory);
    if (status != STATUS_OK)
        return status;
    pool->slabs = calloc(n_slabs, sizeof *pool->slabs);
    pool->spare_bits = malloc(n_slabs * SLAB_BITS_BYTES); /* untouched until a fault */
    if (!pool->slabs || !pool->spare_bits)
        return fail_no_memory();
    for (size_t i = n_slabs; i-- > 0;) {
        char *memory = pool->memory.host + i * SLAB_BYTES;
        pool->slabs[i].words = (uint64_t *)memory;
        pool->slabs[i].starts = (uint64_t *)(memory + STARTS_OFFSET);
        pool->slabs[i].bits = (uint8_t *)memory + BITS_OFFSET;
        pool->slabs[i].spare_bits = pool->spare_bits + i * SLAB_BITS_BYTES;
        shelf_put(&pool->unused, &pool->slabs[i]);
    }
    return STATUS_OK;
}

void slab_pool_close(struct slab_pool *pool, struct card *card)
{
    pinned_free(card, &pool->memory);
    free(pool->slabs);
    free(pool->spare_bits);
}

static struct slab_shelf *own_shelf(struct slab_pool *pool)
{
    return &pool->shelves[(unsigned)sched_getcpu() % N_SLAB_SHELVES];
}

/* A slab is quickest to fill on the core that last wrote it, so others' slabs come last. */
struct gpu_slab *slab_pool_take(struct slab_pool *pool)
{
    struct gpu_slab *slab = shelf_take(own_shelf(pool));
    if (!slab)
        slab = shelf_take(&pool->unused);
    for (size_t i = 0; i < N_SLAB_SHELVES && !slab; i++)
        slab = shelf_take(&pool->shelves[i]);
    if (slab) {
        slab->n_jobs = 0;
        slab->next = NULL;
    }
    return slab;
}

void slab_pool_give(struct slab_pool *pool, struct gpu_slab *slab)
{
    shelf_put(own_shelf(pool), slab);
}

void slab_abandon_bits(struct gpu_slab *slab)
{
    slab->bits = slab->spare_bits;
}
