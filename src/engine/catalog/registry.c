/* registry.c: a table of the names, and their entries in the order that they came. */
#include "engine/catalog/registry.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/heap.h"
#include "engine/parts.h"
#include "engine/windows.h"

#define PART registry

/* ---- Locks and claims ---- */

static int compare_names(const void *left, const void *right)
{
    struct bytes a = ((const struct binding *)left)->name;
    struct bytes b = ((const struct binding *)right)->name;
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

void claims_fill(struct claims *claims, const struct bytes *names, size_t n_names)
{
    /* A pipeline mostly repeats one name, which then needs no sorting. */
    struct binding *bindings = claims->bindings;
    for (size_t i = 0; i < n_names; i++)
        if (i == 0 || !bytes_equal(names[i], names[i - 1]))
            bindings[claims->n_bindings++] = (struct binding){.name = names[i]};
    qsort(bindings, claims->n_bindings, sizeof *bindings, compare_names);
    size_t n_distinct = 0;
    for (size_t i = 0; i < claims->n_bindings; i++)
        if (i == 0 || !bytes_equal(bindings[i].name, bindings[n_distinct - 1].name))
            bindings[n_distinct++] = bindings[i];
    claims->n_bindings = n_distinct;
}

const struct binding *claims_find(const struct claims *claims, struct bytes name)
{
    return bsearch(&(struct binding){.name = name}, claims->bindings, claims->n_bindings,
                   sizeof(struct binding), compare_names);
}

void registry_lock(struct engine *engine, enum transaction_scope scope)
{
    if (scope == TRANSACTION_CATALOG)
        rwlock_write(&ENGINE_PART(engine)->catalog_lock);
    else if (scope == TRANSACTION_LISTS)
        rwlock_read(&ENGINE_PART(engine)->catalog_lock);
}

void registry_unlock(struct engine *engine, enum transaction_scope scope)
{
    if (scope == TRANSACTION_CATALOG)
        rwlock_end_write(&ENGINE_PART(engine)->catalog_lock);
    else if (scope == TRANSACTION_LISTS)
        rwlock_end_read(&ENGINE_PART(engine)->catalog_lock);
}

void registry_claim(struct engine *engine, const struct claims *claims)
{
    struct registry *registry = ENGINE_PART(engine);
    rwlock_write(&registry->names_lock);
    registry->claims = claims;
    registry->version++;
    rwlock_end_write(&registry->names_lock);
}

void registry_end_claims(struct engine *engine, uint64_t log_position)
{
    struct registry *registry = ENGINE_PART(engine);
    registry->log_position = max_u64(registry->log_position, log_position);
    registry_claim(engine, NULL);
    pthread_mutex_lock(&registry->claims_mutex);
    pthread_cond_broadcast(&registry->claims_ended);
    pthread_mutex_unlock(&registry->claims_mutex);
}

/* ---- Reading ---- */

static struct entry *entry_of(const struct listed *listed)
{
    return listed ? ENTRY_OF(listed) : NULL;
}

struct entry *registry_named(const struct engine *engine, struct bytes name)
{
    struct name *found = name_table_find(&ENGINE_PART(engine)->names, name);
    return found ? ENTRY_OF(OWNER_OF(found, struct listed, name)) : NULL;
}

bool registry_try_find(struct engine *engine, struct bytes name, struct entry **out)
{
    struct registry *registry = ENGINE_PART(engine);
    rwlock_read(&registry->names_lock);
    struct entry *entry = registry_named(engine, name);
    const struct claims *claims = registry->claims;
    bool is_claimed = claims && (claims->has_all || claims_find(claims, name)) &&
                      !(entry && entry->read_only); /* a file is only ever swapped, in one step */
    if (is_claimed ||
        (entry && entry_expires_at_ms(entry) && deadline_has_passed(entry, instant_now())))
        entry = NULL;
    if (entry)
        entry_retain(entry);
    rwlock_end_read(&registry->names_lock);
    *out = entry;
    return !is_claimed;
}

struct entry *registry_find(struct engine *engine, struct bytes name)
{
    struct registry *registry = ENGINE_PART(engine);
    struct entry *entry;
    if (registry_try_find(engine, name, &entry))
        return entry;
    pthread_mutex_lock(&registry->claims_mutex);
    while (!registry_try_find(engine, name, &entry))
        pthread_cond_wait(&registry->claims_ended, &registry->claims_mutex);
    pthread_mutex_unlock(&registry->claims_mutex);
    return entry;
}

bool registry_any_slow(struct engine *engine, const struct bytes *names, size_t n_names,
                       bool writes)
{
    bool is_slow = false;
    for (size_t i = 0; i < n_names && !is_slow; i++) {
        if (i > 0 && bytes_equal(names[i], names[i - 1]))
            continue;
        rwlock_read(&ENGINE_PART(engine)->names_lock);
        const struct entry *entry = registry_named(engine, names[i]);
        is_slow = entry && entry_is_slow(entry, writes);
        rwlock_end_read(&ENGINE_PART(engine)->names_lock);
    }
    return is_slow;
}

bool registry_is_lost(struct engine *engine, struct bytes name)
{
    rwlock_read(&ENGINE_PART(engine)->names_lock);
    struct entry *entry = registry_named(engine, name);
    bool is_lost = entry && durable_stored(entry)->lost;
    rwlock_end_read(&ENGINE_PART(engine)->names_lock);
    return is_lost;
}

bool registry_shows_since(struct engine *engine, struct bytes name, const struct entry *entry)
{
    rwlock_read(&ENGINE_PART(engine)->names_lock);
    const struct entry *named = registry_named(engine, name);
    bool shows = named && !deadline_has_passed(named, instant_now()) &&
                 (!entry || ENTRY_PART(named)->serial < ENTRY_PART(entry)->serial);
    rwlock_end_read(&ENGINE_PART(engine)->names_lock);
    return shows;
}

uint64_t engine_catalog_version(const struct engine *engine)
{
    return ENGINE_PART(engine)->version;
}

uint64_t registry_n_filters(const struct engine *engine)
{
    return ENGINE_PART(engine)->n_filters;
}

uint64_t registry_n_stored(const struct engine *engine)
{
    return ENGINE_PART(engine)->n_stored;
}

uint64_t registry_log_position(const struct engine *engine)
{
    return ENGINE_PART(engine)->log_position;
}

void registry_forget_log(struct engine *engine)
{
    ENGINE_PART(engine)->log_position = 0;
}

struct bytes registry_name(const struct entry *entry)
{
    return name_text(&ENTRY_PART(entry)->name);
}

uint64_t entry_scan_place(const struct entry *entry)
{
    return ENTRY_PART(entry)->name.hash;
}

struct scan {
    engine_visit_fn *visit;
    void *context;
    struct instant now;
    uint64_t n_seen;
};

static void visit_live(void *context, struct name *name)
{
    struct scan *scan = context;
    struct entry *entry = ENTRY_OF(OWNER_OF(name, struct listed, name));
    scan->n_seen++;
    if (!deadline_has_passed(entry, scan->now))
        scan->visit(scan->context, name_text(name), entry);
}

uint64_t registry_scan(struct engine *engine, uint64_t cursor, uint64_t n_wanted,
                       struct instant now, engine_visit_fn *visit, void *context)
{
    struct scan scan = {visit, context, now, 0};
    /* A catalog that fits the request is finished by it, as clients have come to expect. */
    bool whole = ENGINE_PART(engine)->names.n_names <= n_wanted;
    do
        cursor = name_table_scan(&ENGINE_PART(engine)->names, cursor, visit_live, &scan);
    while (cursor != 0 && (whole || scan.n_seen < n_wanted));
    return cursor;
}

void registry_begin_list(struct engine *engine)
{
    struct registry *registry = ENGINE_PART(engine);
    registry->last_to_list = registry->last_serial;
    registry->next_to_list = registry->entries;
}

struct entry *registry_next_to_list(const struct engine *engine)
{
    const struct listed *next = ENGINE_PART(engine)->next_to_list;
    return next && next->serial <= ENGINE_PART(engine)->last_to_list ? entry_of(next) : NULL;
}

void registry_note_listed(struct entry *entry)
{
    ENGINE_PART(entry->engine)->next_to_list = ENTRY_PART(entry)->next;
}

/* ---- Changing ---- */

enum status registry_check_length(struct bytes name)
{
    if (name.size > ENGINE_MAX_NAME_BYTES)
        return fail_with(STATUS_INVALID, "a filter's name may have %d bytes, and this has %zu",
                         ENGINE_MAX_NAME_BYTES, name.size);
    return STATUS_OK;
}

/* A table that is growing has one or two buckets for each name. */
uint64_t registry_charge_bytes(struct bytes name)
{
    return round_up(name.size, 8) + sizeof(struct whole_entry) + 2 * sizeof(struct name *);
}

enum status registry_copy_name(struct engine *engine, struct bytes name, struct bytes *out)
{
    enum status status = registry_check_length(name);
    if (status == STATUS_OK)
        status = budget_take(&engine->memory, registry_charge_bytes(name));
    if (status != STATUS_OK)
        return status;
    char *copy = heap_alloc(name.size);
    if (!copy) {
        budget_give(&engine->memory, registry_charge_bytes(name));
        return fail_no_memory();
    }
    if (name.size)
        memcpy(copy, name.data, name.size);
    *out = (struct bytes){copy, name.size};
    return STATUS_OK;
}

void registry_free_name(struct engine *engine, struct bytes copy)
{
    if (!copy.data)
        return;
    budget_give(&engine->memory, registry_charge_bytes(copy));
    heap_free((void *)copy.data, copy.size);
}

/* In one step, takes its name from `from` and gives `copy` to `to`. Either may be NULL, and they
 * may be the same. Returns the copy that `from` had. */
static struct bytes pass_name(struct entry *from, struct entry *to, struct bytes copy)
{
    struct registry *registry = ENGINE_PART((from ? from : to)->engine);
    struct bytes old = from ? registry_name(from) : (struct bytes){0};
    rwlock_write(&registry->names_lock);
    registry->version++;
    if (from) {
        name_table_remove(&registry->names, &ENTRY_PART(from)->name);
        ENTRY_PART(from)->name = (struct name){0};
    }
    if (to) {
        if (!to->read_only)
            entry_note_removal(to);
        name_table_insert(&registry->names, &ENTRY_PART(to)->name, copy);
    }
    name_table_resize(&registry->names);
    registry->n_filters = registry->names.n_names;
    rwlock_end_write(&registry->names_lock);
    return old;
}

static struct listed **list_of(const struct entry *entry)
{
    return entry->read_only ? &ENGINE_PART(entry->engine)->files
                            : &ENGINE_PART(entry->engine)->entries;
}

static void enlist(struct entry *entry)
{
    ENTRY_PART(entry)->serial = ++ENGINE_PART(entry->engine)->last_serial;
    DL_APPEND(*list_of(entry), ENTRY_PART(entry));
    ENGINE_PART(entry->engine)->n_stored += !entry->read_only;
    windows_schedule(entry);
}

void registry_link(struct entry *entry, struct bytes copy)
{
    pass_name(NULL, entry, copy);
    enlist(entry);
}

void registry_move(struct entry *entry, struct bytes copy)
{
    registry_free_name(entry->engine, pass_name(entry, entry, copy));
}

void registry_unlink(struct entry *entry, struct entry *successor)
{
    struct bytes copy = pass_name(entry, successor, registry_name(entry));
    if (successor)
        enlist(successor);
    else
        registry_free_name(entry->engine, copy);
    if (ENGINE_PART(entry->engine)->next_to_list == ENTRY_PART(entry))
        registry_note_listed(entry);
    DL_DELETE(*list_of(entry), ENTRY_PART(entry));
    ENGINE_PART(entry->engine)->n_stored -= !entry->read_only;
}

enum status registry_flush(struct engine *engine, struct transaction *transaction)
{
    struct registry *registry = ENGINE_PART(engine);
    struct name_table full = registry->names, empty;
    enum status status = name_table_init(&empty, full.seed);
    if (status != STATUS_OK)
        return status;
    rwlock_write(&registry->names_lock);
    registry->version++;
    transaction->claims.has_all = true;
    registry->names = empty;
    for (struct listed *file = registry->files; file; file = file->next) {
        name_table_insert(&registry->names, &file->name, name_text(&file->name));
        name_table_resize(&registry->names);
    }
    registry->n_filters = registry->names.n_names;
    rwlock_end_write(&registry->names_lock);
    name_table_destroy(&full);
    DL_CONCAT(transaction->flushed, registry->entries);
    registry->entries = registry->next_to_list = NULL;
    registry->n_stored = 0;
    return STATUS_OK;
}

struct entry *registry_next_flushed(struct listed *flushed, const struct entry *entry)
{
    return entry_of(entry ? ENTRY_PART(entry)->next : flushed);
}

void registry_forget_flushed(struct listed **flushed, struct entry *entry)
{
    DL_DELETE(*flushed, ENTRY_PART(entry));
    registry_free_name(entry->engine, registry_name(entry));
    ENTRY_PART(entry)->name = (struct name){0};
}
