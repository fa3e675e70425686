/* support.h: what the engine's tests share. Keys are runs of consecutive 64-bit integers. */
#pragma once

#include "tests/unit/unit.h"

#include "base/bitmap.h"
#include "base/clock.h"
#include "engine/catalog/catalog.h"
#include "engine/info.h"
#include "engine/transaction.h"

enum { MAX_RUN_KEYS = 20000 };

/* Low enough that a false positive in a whole test is a defect. */
#define EXACT_RATE 1e-8

struct access open_engine(struct engine_options options);
struct access open_cpu_engine(void);
void close_engine(struct access *access);
struct engine_stats stats_of(const struct access *access);

struct filter_spec spec_of(enum filter_kind kind, uint64_t capacity);
void create(struct access *access, const char *name, enum filter_kind kind, uint64_t capacity);
enum status create_if_missing(struct access *access, const char *name,
                              const struct filter_spec *spec);
bool exists(struct access *access, const char *name);
struct entry_info info_of(struct access *access, const char *name);

/* Keys [first, first + n_keys), in `words`. */
struct keys run_of(uint64_t *words, uint64_t first, size_t n_keys);

/* These four go by name, as commands do, and any thread may call them. Bitmaps may be NULL. */
enum status add_run(struct access *access, const char *name, uint64_t first, size_t n_keys,
                    uint8_t *was_new);
enum status delete_run(struct access *access, const char *name, uint64_t first, size_t n_keys);
size_t count_present(struct access *access, const char *name, uint64_t first, size_t n_keys);
enum status merge_one(struct access *access, const char *name, const char *source);

/* ---- Threads, where cmocka cannot assert ---- */

#define check(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
void check_failed(const char *condition, const char *file, int line);

struct worker {
    struct access access;
    unsigned index;
    uint64_t seed;
    void *shared;
};

/* Runs each role on a thread of its own, and fails the test if a check() did. */
typedef void role_fn(struct worker *worker);
void run_roles(struct engine *engine, void *shared, role_fn *const *roles, size_t n_roles);

/* Fails the test unless `condition` comes true within a time that only a defect would use up. */
#define wait_until(condition)                                                                      \
    for (unsigned n_naps = 0; !(condition); n_naps++)                                              \
        if (!nap(n_naps)) {                                                                        \
            check_failed(#condition, __FILE__, __LINE__);                                          \
            break;                                                                                 \
        }
bool nap(unsigned n_naps_so_far);

/* ---- Files ---- */

struct path {
    char text[512];
};

struct path make_folder(void);
struct path path_in(const struct path *folder, const char *name);
void remove_folder(const struct path *folder);

enum status save_and_wait(struct access *access); /* until a snapshot is published */
