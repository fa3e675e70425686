/* copies.c: sharded hash tables with linear probing. */
#include "filter/copies.h"

#include <stdlib.h>

#include "filter/filter.h"

enum { SHARD_BUCKETS = 4096, MIN_ENTRIES = 4 };

struct counter {
    uint64_t name;      /* the bucket within the shard, above the tag */
    uint64_t n_further; /* 0 in a free counter */
};

struct copies_shard {
    struct counter *counters;
    uint64_t n_entries, n_used; /* n_entries is 0 or a power of two */
};

static uint64_t n_shards(const struct copies *copies)
{
    return divide_up(copies->n_buckets, SHARD_BUCKETS);
}

static uint64_t name_of(uint64_t bucket, uint32_t tag)
{
    return bucket % SHARD_BUCKETS << 32 | tag;
}

/* Salted by the size: a piece lists counters in home order, and loading that order into a smaller
 * table with the same homes would pile them up. */
static uint64_t home_of(const struct copies_shard *shard, uint64_t name)
{
    return mix64(name + shard->n_entries * MIX_GOLDEN) & (shard->n_entries - 1);
}

/* The counter with this name, or the free one where it belongs. */
static struct counter *find(const struct copies_shard *shard, uint64_t name)
{
    uint64_t at = home_of(shard, name);
    while (shard->counters[at].n_further != 0 && shard->counters[at].name != name)
        at = (at + 1) & (shard->n_entries - 1);
    return &shard->counters[at];
}

static void *take_zeroed(struct copies *copies, uint64_t size_bytes)
{
    if (budget_take(copies->budget, size_bytes) != STATUS_OK)
        return NULL;
    void *memory = calloc(1, size_bytes);
    if (!memory) {
        budget_give(copies->budget, size_bytes);
        (void)fail_no_memory();
        return NULL;
    }
    copies->size_bytes += size_bytes;
    return memory;
}

static void give_back(struct copies *copies, void *memory, uint64_t size_bytes)
{
    free(memory);
    budget_give(copies->budget, size_bytes);
    copies->size_bytes -= size_bytes;
}

static bool resize(struct copies *copies, struct copies_shard *shard, uint64_t n_entries)
{
    struct copies_shard resized = {.n_entries = n_entries, .n_used = shard->n_used};
    resized.counters = take_zeroed(copies, resized.n_entries * sizeof *resized.counters);
    if (!resized.counters)
        return false;
    for (uint64_t i = 0; i < shard->n_entries; i++)
        if (shard->counters[i].n_further != 0)
            *find(&resized, shard->counters[i].name) = shard->counters[i];
    give_back(copies, shard->counters, shard->n_entries * sizeof *shard->counters);
    *shard = resized;
    return true;
}

/* Shifts later counters back over the gap, so that no search stops short of them. */
static void erase(struct copies *copies, struct copies_shard *shard, const struct counter *counter)
{
    uint64_t mask = shard->n_entries - 1, gap = (uint64_t)(counter - shard->counters);
    for (uint64_t at = (gap + 1) & mask; shard->counters[at].n_further != 0; at = (at + 1) & mask)
        if (((at - home_of(shard, shard->counters[at].name)) & mask) >= ((at - gap) & mask)) {
            shard->counters[gap] = shard->counters[at];
            gap = at;
        }
    shard->counters[gap].n_further = 0;
    if (--shard->n_used == 0) {
        give_back(copies, shard->counters, shard->n_entries * sizeof *shard->counters);
        *shard = (struct copies_shard){0};
    } else if (8 * shard->n_used <= shard->n_entries) {
        resize(copies, shard, shard->n_entries / 2); /* or it just stays large */
    }
}

static struct counter *find_used(const struct copies *copies, uint64_t bucket, uint32_t tag)
{
    if (!copies->shards || !copies->shards[bucket / SHARD_BUCKETS].counters)
        return NULL;
    struct counter *counter = find(&copies->shards[bucket / SHARD_BUCKETS], name_of(bucket, tag));
    return counter->n_further != 0 ? counter : NULL;
}

uint64_t copies_get(const struct copies *copies, uint64_t bucket, uint32_t tag)
{
    const struct counter *counter = find_used(copies, bucket, tag);
    return counter ? counter->n_further : 0;
}

static enum status insert(struct copies *copies, struct copy_count count)
{
    if (!copies->shards)
        copies->shards = take_zeroed(copies, n_shards(copies) * sizeof *copies->shards);
    if (!copies->shards)
        return STATUS_NO_MEMORY;
    struct copies_shard *shard = &copies->shards[count.bucket / SHARD_BUCKETS];
    if (4 * shard->n_used >= 3 * shard->n_entries &&
        !resize(copies, shard, max_u64(2 * shard->n_entries, MIN_ENTRIES)))
        return STATUS_NO_MEMORY;
    uint64_t name = name_of(count.bucket, count.tag);
    *find(shard, name) = (struct counter){name, count.n_further};
    shard->n_used++;
    return STATUS_OK;
}

enum status copies_set(struct copies *copies, struct copy_count count)
{
    struct counter *counter = find_used(copies, count.bucket, count.tag);
    if (!counter)
        return count.n_further == 0 ? STATUS_OK : insert(copies, count);
    if (count.n_further == 0)
        erase(copies, &copies->shards[count.bucket / SHARD_BUCKETS], counter);
    else
        counter->n_further = count.n_further;
    return STATUS_OK;
}

void copies_free(struct copies *copies)
{
    for (uint64_t i = 0; copies->shards && i < n_shards(copies); i++)
        free(copies->shards[i].counters);
    give_back(copies, copies->shards, copies->size_bytes);
    copies->shards = NULL;
}

static int compare_stored(const void *left, const void *right)
{
    return memcmp(left, right, COPY_COUNT_BYTES);
}

/* Sorted, so that equal filters are stored as equal bytes, whatever their pasts. */
bool copies_next_piece(const struct copies *copies, uint64_t *cursor, struct buffer *out)
{
    if (!copies->shards)
        return false;
    while (*cursor < n_shards(copies) && copies->shards[*cursor].n_used == 0)
        ++*cursor;
    if (*cursor >= n_shards(copies))
        return false;
    const struct copies_shard *shard = &copies->shards[*cursor];
    uint64_t first_bucket = (*cursor)++ * SHARD_BUCKETS;
    char *to = buffer_extend(out, shard->n_used * COPY_COUNT_BYTES);
    for (uint64_t i = 0; to && i < shard->n_entries; i++) {
        struct counter counter = shard->counters[i];
        if (counter.n_further == 0)
            continue;
        copy_count_store(to, (struct copy_count){first_bucket + (counter.name >> 32),
                                                 (uint32_t)counter.name, counter.n_further});
        to += COPY_COUNT_BYTES;
    }
    if (to)
        qsort(to - shard->n_used * COPY_COUNT_BYTES, shard->n_used, COPY_COUNT_BYTES,
              compare_stored);
    return true;
}

enum status copies_load(struct copies *copies, struct bytes stored)
{
    if (stored.size % COPY_COUNT_BYTES != 0)
        return fail_with(STATUS_DAMAGED, "a copy count is cut short");
    for (size_t at = 0; at < stored.size; at += COPY_COUNT_BYTES) {
        const char *from = stored.data + at;
        struct copy_count count = {load_u64(from), load_u32(from + 8), load_u64(from + 12)};
        if (count.bucket >= copies->n_buckets || count.n_further > FILTER_MAX_COUNT)
            return fail_with(STATUS_DAMAGED, "a copy count is out of range");
        enum status status = copies_set(copies, count);
        if (status != STATUS_OK)
            return status;
    }
    return STATUS_OK;
}
