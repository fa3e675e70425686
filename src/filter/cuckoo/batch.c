/* batch.c: planning a batch, finding the keys that meet in a bucket, and writing the slots. */
#include "filter/cuckoo/batch.h"

#include "base/crew.h"
#include "filter/simd/simd.h"

enum {
    MIN_KEYS = 32,
    ALONE_KEYS = 1024, /* their lines are still in the cache when they are written */
    PART_KEYS = 256,   /* fewer do not repay a thread */
    MIN_THREADS = 4,
    MAX_THREADS = 8, /* more would only wait for the caller's pass through the keys */
};

#define MIN_SHARED_BYTES (8 * MiB) /* a smaller table is quicker in one core's cache */

static struct slot_batch *crew_batch; /* of whoever has hired the crew */

static size_t part_start(const struct slot_batch *batch, unsigned part)
{
    return part * batch->n_keys / batch->n_parts;
}

static void plan_keys(struct slot_batch *batch, size_t first, size_t end)
{
    batch->simd->cuckoo_plan(batch->state, batch->digests + first, end - first, batch->deleting,
                             batch->plans + first);
}

static void write_plans(struct slot_batch *batch, size_t first, size_t end)
{
    const struct layer layer = batch->state->layer;
    for (const struct slot_plan *plan = batch->plans + first; plan < batch->plans + end; plan++)
        if (plan->slot != CUCKOO_NO_SLOT)
            cuckoo_slot_put(layer.table, layer.shape.tag_bits, plan->slot, plan->tag);
}

static void plan_part(unsigned part)
{
    plan_keys(crew_batch, part_start(crew_batch, part), part_start(crew_batch, part + 1));
}

static void write_part(unsigned part)
{
    write_plans(crew_batch, part_start(crew_batch, part), part_start(crew_batch, part + 1));
}

/* 0 if the crew would not pay. */
static unsigned threads_for(const struct filter *filter, size_t n_keys)
{
    size_t n_threads = min_u64(min_u64(filter->more->n_threads, MAX_THREADS), n_keys / PART_KEYS);
    bool is_large = filter->layers[0]->layer.size_bytes >= MIN_SHARED_BYTES;
    return is_large && n_threads >= MIN_THREADS ? (unsigned)n_threads : 0;
}

/* On one thread only deletes gain. In the last fifth of a layer, too many adds need moves. */
bool batch_pays(const struct filter *filter, size_t n_keys, bool deleting)
{
    const struct layer *layer = &filter->layers[0]->layer;
    return n_keys >= MIN_KEYS && (deleting || (layer_room(layer) > layer->capacity / 5 &&
                                               threads_for(filter, n_keys) > 0));
}

void batch_begin(struct slot_batch *batch, const struct filter *filter, const uint64_t *digests,
                 size_t n_keys, bool deleting)
{
    batch->simd = filter->more->simd;
    batch->state = filter->layers[0];
    batch->digests = digests;
    batch->deleting = deleting;
    batch->n_writes = 0;
    batch->n_keys = min_u64(n_keys, BATCH_MAX_KEYS);
    batch->n_parts = threads_for(filter, batch->n_keys);
    if (batch->n_parts > 0 && crew_hire(batch->n_parts)) {
        crew_batch = batch;
        crew_run(batch->n_parts, plan_part);
    } else {
        batch->n_parts = 0;
        batch->n_keys = min_u64(n_keys, ALONE_KEYS);
        plan_keys(batch, 0, batch->n_keys);
    }
    batch->list_mask = UINT64_MAX >> __builtin_clzll(BATCH_LISTS_PER_KEY * batch->n_keys - 1);
    memset(batch->lists, 0, (batch->list_mask + 1) * sizeof *batch->lists);
}

/* The first, or NULL. Only that one can be a plan's, since no plan is accepted after a write. */
static const struct bucket_write *find_write(const struct slot_batch *batch, uint32_t bucket)
{
    const struct bucket_write *first = NULL;
    for (size_t at = batch->lists[bucket & batch->list_mask]; at; at = batch->writes[at].next)
        if (batch->writes[at].bucket == bucket)
            first = &batch->writes[at];
    return first;
}

void batch_note_write(struct slot_batch *batch, uint64_t bucket, size_t key)
{
    uint16_t *list = &batch->lists[bucket & batch->list_mask];
    batch->writes[++batch->n_writes] =
        (struct bucket_write){(uint32_t)bucket, *list, (uint16_t)key};
    *list = (uint16_t)batch->n_writes;
}

__attribute__((flatten)) size_t batch_accept(struct slot_batch *batch, size_t first, size_t end)
{
    for (size_t key = first; key < end; key++) {
        struct slot_plan *plan = &batch->plans[key];
        uint64_t bucket = plan->slot / CUCKOO_BUCKET_SLOTS;
        if (plan->slot == CUCKOO_NO_SLOT || find_write(batch, (uint32_t)bucket) ||
            find_write(batch, plan->other_bucket))
            return key;
        batch_note_write(batch, bucket, key);
    }
    return end;
}

void batch_settle(struct slot_batch *batch, uint64_t bucket)
{
    const struct bucket_write *write = find_write(batch, (uint32_t)bucket);
    if (!write || write->key == BATCH_MAX_KEYS)
        return;
    write_plans(batch, write->key, write->key + 1U);
    batch->plans[write->key].slot = CUCKOO_NO_SLOT;
}

void batch_end(struct slot_batch *batch, size_t n_done)
{
    if (batch->n_parts == 0) {
        write_plans(batch, 0, n_done);
        return;
    }
    batch->n_keys = n_done;
    crew_run(batch->n_parts, write_part);
    crew_dismiss();
}
