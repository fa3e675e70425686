/* memory.c: a dropped filter is refunded at once, and freed later. */
#include "engine/memory.h"

#include "engine/agenda.h"
#include "engine/parts.h"

#define PART memory

/* Within what the process may hold beyond its limits, so that small drops delay no write. */
#define UNFREED_SLACK_BYTES (8 * MiB)
/* A transaction may hold a lock that the last user of a dropped filter is waiting for. */
#define MAX_LOCKED_WAIT_NS UINT64_C(2000000000)

struct filter_memory engine_filter_memory(struct engine *engine)
{
    return (struct filter_memory){.budget = &engine->memory};
}

static bool would_overcommit(const struct engine *engine, uint64_t extra_bytes)
{
    uint64_t unfreed_bytes = ENGINE_PART(engine)->unfreed_bytes;
    return unfreed_bytes > UNFREED_SLACK_BYTES &&
           engine->memory.used_bytes + extra_bytes + unfreed_bytes - UNFREED_SLACK_BYTES >
               engine->memory.limit_bytes;
}

bool memory_is_overcommitted(const struct engine *engine)
{
    return would_overcommit(engine, 0);
}

void memory_refund(struct entry *entry, uint64_t kept_bytes)
{
    WHOLE_ENTRY(entry)->is_refunded = true;
    uint64_t size_bytes = entry->borrowed ? 0 : filter_swap_budget(entry->filter, NULL);
    ENGINE_PART(entry->engine)->unfreed_bytes += size_bytes;
    budget_give(&entry->engine->memory, entry_extra_bytes(entry) + size_bytes - kept_bytes);
}

void memory_discard(struct entry *entry)
{
    if (!entry)
        return;
    rwlock_write(&entry->lock);
    memory_refund(entry, 0);
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

bool entry_is_wanted_back(const struct entry *entry)
{
    return entry->dropped &&
           (ENGINE_PART(entry->engine)->n_awaiting > 0 || memory_is_overcommitted(entry->engine));
}

bool memory_free_one(struct engine *engine)
{
    struct entry *entry = agenda_take_freed(engine);
    if (!entry)
        return false;
    uint64_t refunded_bytes = 0;
    if (!WHOLE_ENTRY(entry)->is_refunded)
        budget_give(&engine->memory, entry_extra_bytes(entry));
    else if (!entry->borrowed)
        refunded_bytes = filter_swap_budget(entry->filter, NULL); /* as it was then */
    entry_free(entry);
    ENGINE_PART(engine)->unfreed_bytes -= refunded_bytes;
    return true;
}

void engine_await_memory(struct access *access, uint64_t extra_bytes, const struct entry *own)
{
    struct engine *engine = access->engine;
    /* Event loops may be waiting for the locks of a transaction that is not long. */
    bool may_wait = !access->gate && !access->is_freeing &&
                    (!access->transaction || access->transaction->is_long);
    if (!may_wait || !would_overcommit(engine, extra_bytes))
        return;
    uint64_t end_ns = access->transaction ? clock_monotonic_ns() + MAX_LOCKED_WAIT_NS : UINT64_MAX;
    ENGINE_PART(engine)->n_awaiting++;
    while (would_overcommit(engine, extra_bytes) && !(own && own->dropped) &&
           clock_monotonic_ns() < end_ns) {
        /* The maintenance thread itself may be waiting for one of the caller's locks. */
        if (!memory_free_one(engine))
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    }
    ENGINE_PART(engine)->n_awaiting--;
}
