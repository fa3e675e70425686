/* listing.c: finding, counting and scanning names. */
#include <assert.h>

#include "engine/catalog/deadline.h"
#include "engine/catalog/registry.h"

/* Borrowed until the commit or a change to the catalog. */
static struct entry *find_in_transaction(const struct access *access, struct bytes name)
{
    const struct transaction *transaction = access->transaction;
    if (transaction->scope == TRANSACTION_CATALOG) {
        struct entry *entry = registry_named(access->engine, name);
        return entry && !deadline_has_passed(entry, transaction->now) ? entry : NULL;
    }
    const struct binding *binding = claims_find(&transaction->claims, name);
    assert(binding && "the name was not given to engine_begin()");
    return binding->entry;
}

struct entry *engine_find(struct access *access, struct bytes name)
{
    struct entry *entry = access->entered;
    if (access->transaction)
        entry = find_in_transaction(access, name);
    else if (!entry || entry->dropped || !bytes_equal(name, access->entered_name))
        return registry_find(access->engine, name);
    if (entry)
        entry_retain(entry);
    return entry;
}

/* Changes to the catalog wait meanwhile. */
static void begin_read(struct access *access)
{
    if (access->transaction)
        assert(access->transaction->scope == TRANSACTION_CATALOG ||
               access->transaction->scope == TRANSACTION_LISTS);
    else
        registry_lock(access->engine, TRANSACTION_LISTS);
}

static void end_read(struct access *access)
{
    if (!access->transaction)
        registry_unlock(access->engine, TRANSACTION_LISTS);
}

uint64_t engine_count(struct access *access)
{
    begin_read(access);
    uint64_t n_filters = registry_n_filters(access->engine);
    n_filters -= min_u64(deadline_counts(access->engine)->n_hidden, n_filters);
    end_read(access);
    return n_filters;
}

uint64_t engine_scan(struct access *access, uint64_t cursor, uint64_t n_wanted,
                     engine_visit_fn *visit, void *context)
{
    begin_read(access);
    struct instant now = access->transaction ? access->transaction->now : instant_now();
    cursor = registry_scan(access->engine, cursor, n_wanted, now, visit, context);
    end_read(access);
    return cursor;
}

struct round {
    struct access *access;
    engine_visit_fn *visit;
    void *context;
    struct buffer busy; /* names, each after its size */
};

/* To wait for a long holder here would hold up every change to the catalog. */
static void visit_unless_busy(void *context, struct bytes name, struct entry *entry)
{
    struct round *round = context;
    gate_stay(&entry->gate);
    char *later = entry->gate.n_closers > 0 && !round->access->transaction
                      ? buffer_extend(&round->busy, sizeof(uint64_t) + name.size)
                      : NULL;
    if (later) {
        store_u64(later, name.size);
        memcpy(later + sizeof(uint64_t), name.data, name.size);
    } else {
        round->visit(round->context, name, entry);
    }
    gate_leave(&entry->gate);
}

void engine_each(struct access *access, engine_visit_fn *visit, void *context)
{
    enum { STEP_FILTERS = 1024 };
    struct round round = {access, visit, context, {0}};
    uint64_t cursor = 0;
    do
        cursor = engine_scan(access, cursor, STEP_FILTERS, visit_unless_busy, &round);
    while (cursor != 0);

    for (size_t at = 0; at < round.busy.size;) {
        const char *later = round.busy.data + at;
        struct bytes name = {later + sizeof(uint64_t), load_u64(later)};
        at += sizeof(uint64_t) + name.size;
        struct entry *entry = engine_find(access, name);
        if (entry)
            visit(context, name, entry);
        entry_release(entry);
    }
    buffer_free(&round.busy);
}
