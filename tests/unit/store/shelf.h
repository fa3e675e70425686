/* shelf.h: the least catalog that can drive a store, in the directory "data". */
#pragma once

#include "store/store.h"
#include "support.h"

enum { SHELF_SLOTS = 2048 };

struct slot {
    struct stored stored;
    struct rwlock lock;
    struct filter *filter; /* kept after a drop, as for a caller that still holds it */
    atomic_bool dropped;
    char name[32];
    int64_t expires_at_ms;
    uint64_t seed;
};

struct shelf {
    struct store *store;
    pthread_mutex_t catalog_lock;
    _Atomic uint64_t n_listings;
    size_t n_slots;
    struct slot slots[SHELF_SLOTS];
};

/* Fills in the path and the catalog. Call shelf_close() whatever follows. */
enum status shelf_open(struct shelf *shelf, struct store_options options);
enum status shelf_close(struct shelf *shelf);

struct slot *shelf_create(struct shelf *shelf, const char *name, enum filter_kind kind,
                          uint64_t capacity);
struct slot *shelf_save(struct shelf *shelf, struct filter *filter); /* still to be adopted */
void shelf_adopt(struct shelf *shelf, struct slot *slot, const char *name);
void shelf_drop(struct shelf *shelf, struct slot *slot);
uint64_t shelf_churn(struct shelf *shelf, struct slot *slot, size_t n_keys); /* the position */

/* Appends the commit and frees it. */
uint64_t shelf_append(struct shelf *shelf, struct buffer *commit);
enum durability shelf_wait(struct shelf *shelf, uint64_t position);

/* Covers names, expiries and filters, in any order. */
uint64_t shelf_fingerprint(const struct shelf *shelf);

/* Closes and opens the store, and checks that it holds the same. */
void shelf_reopen(struct shelf *shelf, struct store_options options);
