/* name_table.c: chained buckets, in hash order. */
#include "engine/catalog/name_table.h"

#include <stdlib.h>
#include <xxhash.h>

enum { HASH_BITS = 32, MIN_BUCKET_BITS = 4, STEP_BUCKETS = 32, MAX_BUCKETS_PER_NAME = 4 };

static uint64_t hash_of(const struct name_table *names, struct bytes text)
{
    return XXH3_64bits_withSeed(text.data, text.size, names->seed) >> (64 - HASH_BITS);
}

static const struct buckets *table_of(const struct name_table *names, uint64_t hash)
{
    return names->old.heads && hash >= names->n_moved ? &names->old : &names->table;
}

static uint64_t hashes_per_bucket(const struct buckets *table)
{
    return UINT64_C(1) << (HASH_BITS - table->bits);
}

static struct name **bucket_of(const struct name_table *names, uint64_t hash)
{
    const struct buckets *table = table_of(names, hash);
    return &table->heads[hash >> (HASH_BITS - table->bits)];
}

static struct buckets new_table(unsigned bits)
{
    return (struct buckets){calloc((size_t)1 << bits, sizeof(struct name *)), bits};
}

enum status name_table_init(struct name_table *names, uint64_t seed)
{
    *names = (struct name_table){.table = new_table(MIN_BUCKET_BITS), .seed = seed};
    return names->table.heads ? STATUS_OK : fail_no_memory();
}

void name_table_destroy(struct name_table *names)
{
    free(names->table.heads);
    free(names->old.heads);
}

struct name *name_table_find(const struct name_table *names, struct bytes text)
{
    uint64_t hash = hash_of(names, text);
    struct name *name = *bucket_of(names, hash);
    while (name && !(name->hash == hash && bytes_equal(name_text(name), text)))
        name = name->next;
    return name;
}

static void chain(struct name_table *names, struct name *name)
{
    struct name **bucket = bucket_of(names, name->hash);
    name->next = *bucket;
    *bucket = name;
}

void name_table_insert(struct name_table *names, struct name *name, struct bytes text)
{
    *name = (struct name){text.data, (uint32_t)text.size, .hash = (uint32_t)hash_of(names, text)};
    chain(names, name);
    names->n_names++;
}

void name_table_remove(struct name_table *names, struct name *name)
{
    struct name **link = bucket_of(names, name->hash);
    while (*link != name)
        link = &(*link)->next;
    *link = name->next;
    names->n_names--;
}

uint64_t name_table_scan(struct name_table *names, uint64_t cursor,
                         void (*visit)(void *, struct name *), void *context)
{
    if (cursor >> HASH_BITS)
        return 0;
    for (struct name *name = *bucket_of(names, cursor); name; name = name->next) {
        if (name->hash >= cursor) /* the others were visited before the table shrank */
            visit(context, name);
    }
    uint64_t last_in_bucket = cursor | (hashes_per_bucket(table_of(names, cursor)) - 1);
    return (last_in_bucket + 1) & ((UINT64_C(1) << HASH_BITS) - 1);
}

/* Moves the hashes of one bucket of the smaller table, so that none of either is ever split. */
static void move_bucket(struct name_table *names)
{
    uint64_t hash = names->n_moved;
    names->n_moved += max_u64(hashes_per_bucket(&names->old), hashes_per_bucket(&names->table));
    for (; hash < names->n_moved; hash += hashes_per_bucket(&names->old)) {
        struct name *name = names->old.heads[hash >> (HASH_BITS - names->old.bits)];
        for (struct name *next; name; name = next) {
            next = name->next;
            chain(names, name);
        }
    }
    if (names->n_moved >> HASH_BITS) {
        free(names->old.heads);
        names->old.heads = NULL;
    }
}

/* Moving millions of names at once would keep every lookup waiting. */
void name_table_resize(struct name_table *names)
{
    for (int i = 0; i < STEP_BUCKETS && names->old.heads; i++)
        move_bucket(names);
    unsigned bits = names->table.bits;
    if (bits < HASH_BITS && names->n_names > UINT64_C(1) << bits)
        bits++;
    else if (bits > MIN_BUCKET_BITS && names->n_names * MAX_BUCKETS_PER_NAME < UINT64_C(1) << bits)
        bits--;
    if (names->old.heads || bits == names->table.bits)
        return;
    struct buckets resized = new_table(bits);
    if (!resized.heads)
        return;
    names->old = names->table;
    names->table = resized;
    names->n_moved = 0;
}
