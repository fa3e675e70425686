/* shelf.c: a catalog in an array. */
#include "shelf.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "store/checksum.h"

static struct slot *new_slot(struct shelf *shelf, struct filter *filter)
{
    assert_true(shelf->n_slots < SHELF_SLOTS);
    struct slot *slot = &shelf->slots[shelf->n_slots++];
    *slot = (struct slot){.filter = filter, .seed = mix64(shelf->n_slots)};
    rwlock_init(&slot->lock);
    return slot;
}

static enum status recovered(void *shelf, struct stored *stored, struct bytes name,
                             int64_t expires_at_ms, struct filter *filter)
{
    struct slot *slot = new_slot(shelf, filter);
    slot->stored = *stored;
    stored->filed = NULL;
    slot->expires_at_ms = expires_at_ms;
    snprintf(slot->name, sizeof slot->name, "%.*s", (int)min_u64(name.size, 31), name.data);
    return STATUS_OK;
}

static enum status list(void *context, struct snapshot_list *items)
{
    struct shelf *shelf = context;
    enum status status = STATUS_OK;
    pthread_mutex_lock(&shelf->catalog_lock);
    snapshot_list_begin(items);
    shelf->n_listings++;
    for (size_t i = 0, n_slots = shelf->n_slots; i < n_slots && status == STATUS_OK; i++) {
        struct slot *slot = &shelf->slots[i];
        if (slot->dropped)
            continue;
        char name[sizeof slot->name];
        struct snapshot_item item = {&slot->stored,
                                     slot->filter,
                                     &slot->lock,
                                     &slot->dropped,
                                     bytes_of(memcpy(name, slot->name, sizeof name)),
                                     .expires_at_ms = slot->expires_at_ms};
        pthread_mutex_unlock(&shelf->catalog_lock);
        status = snapshot_list_add(items, &item);
        pthread_mutex_lock(&shelf->catalog_lock);
    }
    pthread_mutex_unlock(&shelf->catalog_lock);
    return status;
}

enum status shelf_open(struct shelf *shelf, struct store_options options)
{
    shelf->store = NULL;
    shelf->n_slots = 0;
    shelf->n_listings = 0;
    pthread_mutex_init(&shelf->catalog_lock, NULL);
    options.path = "data";
    options.catalog = (struct store_catalog){recovered, list, shelf};
    return store_open(&options, &shelf->store);
}

enum status shelf_close(struct shelf *shelf)
{
    enum status status = store_close(shelf->store);
    for (size_t i = 0; i < shelf->n_slots; i++) {
        filter_free(shelf->slots[i].filter);
        free(shelf->slots[i].stored.filed);
    }
    pthread_mutex_destroy(&shelf->catalog_lock);
    return status;
}

uint64_t shelf_append(struct shelf *shelf, struct buffer *commit)
{
    uint64_t position = store_append(shelf->store, commit);
    buffer_free(commit);
    return position;
}

struct slot *shelf_create(struct shelf *shelf, const char *name, enum filter_kind kind,
                          uint64_t capacity)
{
    struct buffer commit = {0};
    pthread_mutex_lock(&shelf->catalog_lock);
    struct slot *slot = new_slot(shelf, new_filter(kind, capacity));
    snprintf(slot->name, sizeof slot->name, "%s", name);
    store_enrol(shelf->store, &slot->stored);
    assert_ok(commit_add_create(&commit, &slot->stored, bytes_of(name), slot->filter));
    shelf_append(shelf, &commit);
    pthread_mutex_unlock(&shelf->catalog_lock);
    return slot;
}

struct slot *shelf_save(struct shelf *shelf, struct filter *filter)
{
    pthread_mutex_lock(&shelf->catalog_lock);
    struct slot *slot = new_slot(shelf, filter);
    slot->dropped = true;
    pthread_mutex_unlock(&shelf->catalog_lock);
    store_enrol(shelf->store, &slot->stored);
    assert_ok(store_save_filter(shelf->store, &slot->stored, filter));
    return slot;
}

void shelf_adopt(struct shelf *shelf, struct slot *slot, const char *name)
{
    struct buffer commit = {0};
    pthread_mutex_lock(&shelf->catalog_lock);
    snprintf(slot->name, sizeof slot->name, "%s", name);
    slot->dropped = false;
    assert_ok(commit_add_adopt(&commit, &slot->stored, bytes_of(name)));
    shelf_append(shelf, &commit);
    pthread_mutex_unlock(&shelf->catalog_lock);
    store_end_save(shelf->store, &slot->stored);
}

void shelf_drop(struct shelf *shelf, struct slot *slot)
{
    struct buffer commit = {0};
    pthread_mutex_lock(&shelf->catalog_lock);
    rwlock_write(&slot->lock);
    slot->dropped = true;
    rwlock_end_write(&slot->lock);
    assert_ok(commit_add_drop(&commit, &slot->stored));
    shelf_append(shelf, &commit);
    pthread_mutex_unlock(&shelf->catalog_lock);
}

uint64_t shelf_churn(struct shelf *shelf, struct slot *slot, size_t n_keys)
{
    struct buffer commit = {0};
    size_t mark = 0;
    store_throttle(shelf->store, WRITE_SMALL);
    rwlock_write(&slot->lock);
    assert_ok(commit_begin_effects(&commit, &slot->stored, &mark));
    churn(slot->filter, &slot->seed, n_keys, &commit);
    commit_end_effects(&commit, &slot->stored, mark);
    uint64_t position = shelf_append(shelf, &commit);
    rwlock_end_write(&slot->lock);
    return position;
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

enum durability shelf_wait(struct shelf *shelf, uint64_t position)
{
    sem_t decided;
    sem_init(&decided, 0, 0);
    store_watch(shelf->store, post, &decided);
    while (store_durability(shelf->store, position) == DURABILITY_PENDING)
        sem_wait(&decided);
    store_watch(shelf->store, NULL, NULL);
    sem_destroy(&decided);
    return store_durability(shelf->store, position);
}

uint64_t shelf_fingerprint(const struct shelf *shelf)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < shelf->n_slots; i++) {
        const struct slot *slot = &shelf->slots[i];
        if (!slot->dropped)
            sum += checksum(slot->name, strlen(slot->name),
                            fingerprint(slot->filter) + (uint64_t)slot->expires_at_ms);
    }
    return sum;
}

void shelf_reopen(struct shelf *shelf, struct store_options options)
{
    uint64_t before = shelf_fingerprint(shelf);
    assert_ok(shelf_close(shelf));
    assert_ok(shelf_open(shelf, options));
    assert_int_equal(shelf_fingerprint(shelf), before);
}
