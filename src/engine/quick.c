/* quick.c: which calls would be quick, and the gates that keep them so.
 *
 * Work on one filter that exists needs only that filter's gate. All else needs the engine's, which
 * every long holder closes. */
#include "engine/quick.h"

#include "engine/catalog/registry.h"
#include "engine/memory.h"

static bool enter(struct access *access, struct gate *gate)
{
    access->gate = gate_enter(gate) ? gate : NULL;
    return access->gate != NULL;
}

/* Takes the reference. */
static bool enter_entry(struct access *access, struct entry *entry, bool writes)
{
    if (entry_is_slow(entry, writes) || !enter(access, &entry->gate)) {
        entry_release(entry);
        return false;
    }
    access->entered = entry;
    return true;
}

bool quick_begin(struct access *access, enum transaction_scope scope, const struct bytes *names,
                 size_t n_names, bool as_transaction)
{
    struct engine *engine = access->engine;
    bool writes = scope >= TRANSACTION_WRITES;
    if (writes && (memory_is_overcommitted(engine) ||
                   (engine->store && store_is_behind(engine->store, WRITE_SMALL))))
        return false;
    if (n_names == 1 && scope != TRANSACTION_CATALOG && !as_transaction) {
        struct entry *entry;
        if (!registry_try_find(engine, names[0], &entry))
            return false;
        if (entry) {
            access->entered_name = names[0];
            return enter_entry(access, entry, writes);
        }
        return enter(access, &engine->gate);
    }
    if (!enter(access, &engine->gate))
        return false;
    if (!registry_any_slow(engine, names, n_names, writes))
        return true;
    quick_end(access);
    return false;
}

bool quick_begin_lookups(struct access *access, struct entry *entry)
{
    entry_retain(entry);
    return enter_entry(access, entry, false);
}

void quick_end(struct access *access)
{
    if (access->gate)
        gate_leave(access->gate);
    entry_release(access->entered);
    access->gate = NULL;
    access->entered = NULL;
}

void quick_retain(struct entry *entry)
{
    entry_retain(entry);
    gate_stay(&entry->gate);
}

void quick_release(struct entry *entry)
{
    gate_leave(&entry->gate);
    entry_release(entry);
}
