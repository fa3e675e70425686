/* applier.c: another engine's operations, on filters that are being served.
 *
 * The log does not show where its commits end, so each run of them is one transaction here. */
#include <stdlib.h>

#include "base/mix.h"
#include "engine/catalog/deadline.h"
#include "engine/catalog/steps.h"
#include "engine/following.h"
#include "engine/memory.h"
#include "engine/write/edit.h"
#include "filter/effects.h"
#include "store/piece.h"

#define LONG_RUN_BYTES (192 * KiB) /* about a millisecond's work */

struct applier {
    struct access access;
    void (*on_torn)(void *context);
    void *context;
    struct by_id { /* with linear probing. Only the applier takes the catalog's references away */
        struct entry **slots;
        size_t n_slots, n_used;
    } known;
    bool lacks_memory;
    struct gather gather; /* settled whenever the filters are not locked */

    /* Of the run in progress. */
    struct buffer names, text; /* the first is of struct bytes, which lie in the second */
    struct buffer fetched;     /* of struct entry *, in the order of their operations */
    size_t n_adopted;
};

/* ---- Filters by id ---- */

/* The slot that has the id, or the empty one where it belongs. */
static struct entry **slot_of(const struct by_id *known, uint64_t id)
{
    size_t at = multiply_high(id * MIX_GOLDEN, known->n_slots);
    while (known->slots[at] && durable_stored(known->slots[at])->id != id)
        at = (at + 1) % known->n_slots;
    return &known->slots[at];
}

static struct entry *find(const struct applier *applier, uint64_t id)
{
    return applier->known.n_used > 0 ? *slot_of(&applier->known, id) : NULL;
}

static void forget_all(struct applier *applier)
{
    struct by_id *known = &applier->known;
    host_table_allocator.free(NULL, known->slots, known->n_slots * sizeof(struct entry *));
    *known = (struct by_id){0};
}

static enum status remember(struct applier *applier, struct entry *entry)
{
    struct by_id *known = &applier->known;
    if (4 * known->n_used >= 3 * known->n_slots) {
        void *slots;
        size_t n_slots = 2 * known->n_used + 8;
        if (host_table_allocator.alloc(NULL, n_slots * sizeof(struct entry *), &slots) != STATUS_OK)
            return STATUS_NO_MEMORY;
        struct by_id larger = {slots, n_slots, known->n_used};
        for (size_t at = 0; at < known->n_slots; at++)
            if (known->slots[at])
                *slot_of(&larger, durable_stored(known->slots[at])->id) = known->slots[at];
        forget_all(applier);
        *known = larger;
    }
    *slot_of(known, durable_stored(entry)->id) = entry;
    known->n_used++;
    return STATUS_OK;
}

/* Those that follow are put in anew, so that no search stops short of them. */
static void forget(struct by_id *known, uint64_t id)
{
    size_t at = (size_t)(slot_of(known, id) - known->slots);
    known->slots[at] = NULL;
    known->n_used--;
    for (struct entry *next; (next = known->slots[at = (at + 1) % known->n_slots]);) {
        known->slots[at] = NULL;
        *slot_of(known, durable_stored(next)->id) = next;
    }
}

/* Taking the lock also waits out a write that is under way. */
static void take_over(void *context, struct bytes name, struct entry *entry)
{
    struct applier *applier = context;
    (void)name;
    if (entry->read_only)
        return;
    rwlock_write(&entry->lock);
    filter_follow_ages(entry->filter);
    rwlock_end_write(&entry->lock);
    applier->lacks_memory |= remember(applier, entry) != STATUS_OK;
}

enum status applier_new(struct engine *engine, void (*on_torn)(void *context), void *context,
                        struct applier **out)
{
    struct applier *applier = calloc(1, sizeof *applier);
    if (!applier)
        return fail_no_memory();
    *applier = (struct applier){{.engine = engine}, on_torn, .context = context};
    registry_lock(engine, TRANSACTION_LISTS);
    registry_scan(engine, 0, UINT64_MAX, (struct instant){0}, take_over, applier);
    registry_unlock(engine, TRANSACTION_LISTS);
    if (applier->lacks_memory) {
        applier_free(applier);
        return fail_no_memory();
    }
    *out = applier;
    return STATUS_OK;
}

void applier_free(struct applier *applier)
{
    if (!applier)
        return;
    forget_all(applier);
    gather_free(&applier->gather);
    free(applier);
}

/* ---- Before the locks ---- */

static enum status new_entry(struct engine *engine, uint64_t id, struct filter *filter,
                             struct entry **out)
{
    filter_follow_ages(filter);
    enum status status = entry_new(engine, filter, 0, out);
    if (status == STATUS_OK)
        status = store_enrol_as(engine->store, id, durable_stored(*out));
    return status;
}

static enum status fetch_file(struct applier *applier, const struct operation *operation,
                              applier_fetch_fn *fetch, void *context)
{
    struct engine *engine = applier->access.engine;
    struct adopt_body file;
    struct filter *filter;
    struct entry *entry = NULL;
    enum status status = buffer_reserve(&applier->fetched, sizeof(struct entry *))
                             ? operation_read_body(operation, &file, sizeof file)
                             : STATUS_NO_MEMORY;
    if (status == STATUS_OK)
        status = fetch(context, file, engine_filter_memory(engine), &filter);
    if (status == STATUS_OK)
        status = new_entry(engine, operation->id, filter, &entry);
    if (entry)
        buffer_append(&applier->fetched, &entry, sizeof(struct entry *));
    return status == STATUS_OK ? durable_save(entry) : status;
}

static void claim(struct applier *applier, struct bytes name)
{
    buffer_append(&applier->names, &name, sizeof name);
    buffer_append(&applier->text, name.data, name.size);
}

/* Each name once, since they may be long. Frees `ids`. */
static void claim_known(struct applier *applier, struct buffer *ids)
{
    const uint64_t *id = (const void *)ids->data;
    if (ids->size > 0)
        qsort(ids->data, ids->size / sizeof *id, sizeof *id, compare_leading_u64);
    for (size_t i = 0; i < ids->size / sizeof *id; i++)
        if ((i == 0 || id[i] != id[i - 1]) && find(applier, id[i]))
            claim(applier, registry_name(find(applier, id[i])));
    applier->names.failed |= ids->failed;
    buffer_free(ids);
}

/* Lists the names that the run touches, and fetches its files. */
static enum status prepare(struct applier *applier, struct bytes commits, applier_fetch_fn *fetch,
                           void *context)
{
    enum status status = STATUS_OK;
    bool has_drop = false;
    struct buffer ids = {0};
    while (status == STATUS_OK && commits.size > 0) {
        struct operation operation;
        if ((status = operation_take(&commits, &operation)) != STATUS_OK)
            break;
        if (ids.size == 0 || load_u64(ids.data + ids.size - sizeof(uint64_t)) != operation.id)
            buffer_append(&ids, &operation.id, sizeof operation.id);
        if (operation.type == OPERATION_IMAGE || operation.type == OPERATION_ADOPT ||
            operation.type == OPERATION_RENAME)
            claim(applier, operation.name);
        if (operation.type == OPERATION_ADOPT)
            status = fetch_file(applier, &operation, fetch, context);
        has_drop |= operation_frees_filters(&operation);
    }
    claim_known(applier, &ids);
    if (status == STATUS_NO_MEMORY && has_drop) /* only a new copy frees that memory first */
        return STATUS_LOST;
    if (!buffer_reserve(&applier->names, 0) || !buffer_reserve(&applier->text, 0) ||
        applier->names.failed || applier->text.failed)
        return STATUS_NO_MEMORY;
    struct bytes *names = (void *)applier->names.data;
    for (size_t i = 0, at = 0; i < applier->names.size / sizeof *names; at += names[i++].size)
        names[i].data = applier->text.data + at;
    return status;
}

/* ---- Under them ---- */

static enum status copy_free_name(struct engine *engine, struct bytes name, struct bytes *out)
{
    if (registry_named(engine, name))
        return fail_with(STATUS_EXISTS, "the name %s is taken here", text_quote(name).text);
    return registry_copy_name(engine, name, out);
}

static enum status add_filter(struct applier *applier, const struct operation *operation,
                              struct entry *entry)
{
    struct bytes copy = {0};
    enum status status = find(applier, operation->id)
                             ? fail_with(STATUS_DAMAGED, "a filter is created twice")
                             : copy_free_name(entry->engine, operation->name, &copy);
    if (status == STATUS_OK)
        status = remember(applier, entry);
    if (status != STATUS_OK) {
        registry_free_name(entry->engine, copy);
        return status;
    }
    locking_hold(applier->access.transaction, entry);
    registry_link(entry, copy);
    return STATUS_OK;
}

static enum status create(struct applier *applier, const struct operation *operation)
{
    struct engine *engine = applier->access.engine;
    struct filter *filter;
    struct entry *entry = NULL;
    enum status status = piece_load_image(operation->body, engine_filter_memory(engine), &filter);
    if (status == STATUS_OK)
        status = new_entry(engine, operation->id, filter, &entry);
    if (status == STATUS_OK)
        status = add_filter(applier, operation, entry);
    if (status != STATUS_OK)
        memory_discard(entry);
    return status;
}

/* The operation is logged with the number that the file has here. */
static enum status adopt(struct applier *applier, const struct operation *operation)
{
    struct entry *entry = ((struct entry **)(void *)applier->fetched.data)[applier->n_adopted];
    enum status status = add_filter(applier, operation, entry);
    if (status != STATUS_OK)
        return status;
    applier->n_adopted++;
    return commit_add_adopt(&applier->access.transaction->commit, durable_stored(entry),
                            operation->name);
}

static enum status apply_effects(struct applier *applier, struct entry *entry, struct bytes effects)
{
    struct access *access = &applier->access;
    struct edit edit = {access, entry, .effects = &access->transaction->commit};
    enum status status = commit_begin_effects(edit.effects, durable_stored(entry), &edit.mark);
    if (status != STATUS_OK)
        return status;
    status =
        effects_apply(entry->filter, effects, &applier->gather, entry_gpu_filter(entry) != NULL);
    filter_follow_ages(entry->filter);
    if (status == STATUS_OK)
        buffer_append(edit.effects, effects.data, effects.size);
    else if (entry_gpu_filter(entry)) /* its layers may have changed all the same */
        gpu_note_effects(entry_gpu_filter(entry), (struct bytes){0});
    edit_close(&edit);
    return status;
}

static enum status set_expiry(struct entry *entry, const struct operation *operation)
{
    struct expiry_body body;
    enum status status = operation_read_expiry(operation, clock_unix_ms(), &body);
    if (status != STATUS_OK)
        return status;
    durable_stored(entry)->kept_until_ms = filter_clock_ms() + body.left_ms;
    /* The marker's date is meant to be past: a promotion must not take it for a fast clock. */
    int64_t steady_ms =
        deadline_is_marker(entry) ? filter_clock_ms() : durable_stored(entry)->kept_until_ms;
    deadline_set(entry, (struct instant){body.at_unix_ms, steady_ms});
    return STATUS_OK;
}

static enum status change(struct applier *applier, const struct operation *operation,
                          struct entry *known)
{
    struct access *access = &applier->access;
    struct bytes copy;
    enum status status = STATUS_OK;
    switch (operation->type) {
    case OPERATION_IMAGE:
        return create(applier, operation);
    case OPERATION_EFFECTS:
        return STATUS_OK;
    case OPERATION_DROP:
        if (known) {
            forget(&applier->known, operation->id);
            step_unlink(access, known, 0, NULL);
        }
        return STATUS_OK;
    case OPERATION_RENAME:
        if (known && (status = copy_free_name(access->engine, operation->name, &copy)) == STATUS_OK)
            registry_move(known, copy);
        return status;
    case OPERATION_EXPIRY:
        return known ? set_expiry(known, operation) : STATUS_OK;
    case OPERATION_FLUSH:
        if ((status = registry_flush(access->engine, access->transaction)) != STATUS_OK)
            return status;
        forget_all(applier);
        step_drop_flushed(access, &access->transaction->flushed);
        return STATUS_OK;
    default:
        return fail_with(STATUS_DAMAGED, "an operation has the unknown type %u", operation->type);
    }
}

static enum status apply_all(struct applier *applier, struct bytes commits)
{
    struct transaction *transaction = applier->access.transaction;
    size_t size = commits.size;
    enum status status = STATUS_OK;
    struct operation operation;
    while (status == STATUS_OK && commits.size > 0 &&
           (status = operation_take(&commits, &operation)) == STATUS_OK) {
        struct entry *known = find(applier, operation.id);
        if (operation_frees_filters(&operation))
            gather_settle(&applier->gather);
        if (operation.type == OPERATION_ADOPT)
            status = adopt(applier, &operation);
        else if (operation.type == OPERATION_EFFECTS && known && !durable_stored(known)->lost)
            status = apply_effects(applier, known, operation.body);
        else if ((status = change(applier, &operation, known)) == STATUS_OK)
            status = operation_append(&transaction->commit, operation);
    }
    gather_settle(&applier->gather);
    if (status == STATUS_OK && transaction->commit.size != size)
        status = fail_with(STATUS_DAMAGED, "an operation is not as filterd writes it");
    if (status != STATUS_OK) {
        applier->access.engine->is_torn = true;
        applier->on_torn(applier->context);
        transaction->commit.size = 0;
    }
    return status;
}

static enum status apply_locked(struct applier *applier, uint64_t position, struct bytes commits)
{
    struct access *access = &applier->access;
    access->is_long = commits.size > LONG_RUN_BYTES;
    access_throttle(access, WRITE_BULK);
    enum status status = engine_begin(access, TRANSACTION_CATALOG, (void *)applier->names.data,
                                      applier->names.size / sizeof(struct bytes));
    if (status != STATUS_OK)
        return status;
    status = store_appended(access->engine->store) == position
                 ? commit_reserve(&access->transaction->commit, commits.size)
                 : fail_with(STATUS_LOST, "the log here has gone its own way");
    if (status == STATUS_OK)
        status = apply_all(applier, commits);
    engine_commit(access);
    engine_durability(access->engine, access->log_position); /* which wakes the log's thread */
    return status;
}

enum status applier_apply(struct applier *applier, uint64_t position, struct bytes commits,
                          applier_fetch_fn *fetch, void *context)
{
    struct engine *engine = applier->access.engine;
    engine_await_memory(&applier->access, 0, NULL);
    enum status status = engine_check_tables(engine);
    if (status == STATUS_OK)
        status = store_writable(engine->store);
    if (status == STATUS_OK)
        status = prepare(applier, commits, fetch, context);
    if (status == STATUS_OK)
        status = apply_locked(applier, position, commits);

    struct entry **fetched = (void *)applier->fetched.data;
    for (size_t i = applier->n_adopted; i < applier->fetched.size / sizeof(struct entry *); i++) {
        durable_end_save(fetched[i]);
        memory_discard(fetched[i]);
    }
    applier->n_adopted = 0;
    struct buffer *buffers[] = {&applier->names, &applier->text, &applier->fetched};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    return status;
}
