/* engine.h: the catalog of named filters, with their locks, their log and their place on a card.
 *
 * Any thread may call. Nothing here waits for the disk or takes a lock for long, except where a
 * comment says that it blocks. */
#pragma once

#include "engine/lookup/groups.h"
#include "filter/filter.h"
#include "gpu/gpu.h"
#include "store/store.h"

enum engine_choice { ENGINE_AUTO, ENGINE_CPU, ENGINE_GPU };

enum { ENGINE_MAX_NAME_BYTES = 65536 };

struct engine_options {
    enum engine_choice choice; /* ENGINE_GPU without a usable card is an error */
    struct gpu_options gpu;    /* zeros mean defaults */
    uint64_t max_memory_bytes; /* 0 is most of the machine's or the cgroup's */
    const char *data_dir;      /* NULL keeps no state */
    bool read_only;            /* refuse all writes but engine_load_file() */
    enum fsync_policy fsync;
    uint64_t snapshot_log_bytes;  /* the least log that sets off a snapshot; 0 is the default */
    struct budget *commit_memory; /* for large log commits; must outlive the engine. May be NULL */
    bool salvages;                /* start on what is sound of a damaged directory */
    uint64_t restore_timeout_ms;  /* how long a restore waits for a chunk; 0 is five minutes */
};

struct engine;

/* Blocks while it recovers `data_dir` and places what it finds. */
enum status engine_open(const struct engine_options *options, struct engine **out);
/* Syncs the log and frees everything. No entry may still be held. */
enum status engine_close(struct engine *engine);

struct gpu *engine_gpu(const struct engine *engine);                       /* NULL without one */
const struct gpu_options *engine_gpu_options(const struct engine *engine); /* as given */
enum engine_choice engine_choice(const struct engine *engine);
struct idle_batchers *engine_idle_batchers(struct engine *engine);
struct filter_memory engine_filter_memory(struct engine *engine); /* for engine_install() */

/* Lock-free. STATUS_GPU, for good, once a fault may have destroyed managed tables. Ask after
 * reading a table, before believing what it said. */
enum status engine_check_tables(const struct engine *engine);

/* ---- Durability ---- */

/* One caller's way into the engine. Start with all but `engine` zero. */
struct access {
    struct engine *engine;
    struct transaction *transaction;
    /* Raised by each call whose answer rests on the log. Tell no client that answer before
     * engine_durability() allows it. Stays 0 if there is nothing to wait for. */
    uint64_t log_position;
    bool is_long; /* the caller expects to hold its locks for over a few milliseconds */

    /* The engine's own. */
    bool is_freeing;       /* its write gives memory back, so it awaits none */
    struct gate *gate;     /* set between quick_begin() and quick_end() */
    struct entry *entered; /* a reference, if that is an entry's gate */
    struct bytes entered_name;
    bool has_closed_gates;
};

/* Lock-free. DURABILITY_FAILED sets the status message. */
enum durability engine_durability(struct engine *engine, uint64_t log_position);

/* `notify` is called, from the log's thread, whenever a pending position may have been decided.
 * There is one watcher; NULL removes it and waits for a call in progress. */
void engine_watch_durability(struct engine *engine, void (*notify)(void *context), void *context);

/* ---- Memory ---- */

/* A dropped filter's share of the limit is free at once, but its pages go only after its last user.
 * So call this before a write, with no entry retained: it blocks while those pages and
 * `extra_bytes` more would pass the limit. `own` is for a caller that retains one after all. */
struct entry;
void engine_await_memory(struct access *access, uint64_t extra_bytes, const struct entry *own);

/* Lock-free. Whether somebody is waiting, or would wait, for the entry's last user to let go. */
bool entry_is_wanted_back(const struct entry *entry);

/* ---- Entries ---- */

/* An entry is a counted reference to a named filter. It stays usable if the name is dropped or
 * replaced, but holds its memory: keep none for long. */

struct entry *engine_find(struct access *access, struct bytes name); /* NULL if there is none */
void entry_retain(struct entry *entry);
void entry_release(struct entry *entry); /* NULL is fine; freeing happens on another thread */

/* Lock-free; rises whenever a name starts or stops meaning some entry, or gets an expiry. While it
 * stands still, an entry with no expiry that was found after reading it is what its name means. */
uint64_t engine_catalog_version(const struct engine *engine);

/* Each fails where damage took the filter, or may have taken one of this name. */
enum status entry_check_sound(const struct entry *entry);
enum status engine_check_unknown(struct access *access, struct bytes name);

/* The same, and wherever else "absent" could not be trusted. Ask before answering a lookup. */
enum status entry_check(const struct entry *entry);
enum status engine_check_missing(struct access *access, struct bytes name);

/* Lock-free. */
enum filter_kind entry_kind(const struct entry *entry);
struct key_format entry_key_format(const struct entry *entry);
int64_t entry_expires_at_ms(const struct entry *entry);         /* 0 if never */
struct gpu_filter *entry_gpu_filter(const struct entry *entry); /* NULL without a card */

/* On the CPU, under the read lock, a slice at a time. See engine_check_tables(). */
void entry_query(struct access *access, struct entry *entry, const uint64_t *digests, size_t n_keys,
                 uint8_t *present);

/* Blocks while the GPU answers, unless the access is quick or in a transaction. STATUS_GPU if the
 * tables are lost. */
enum status engine_query(struct access *access, struct entry *entry, const struct keys *keys,
                         uint8_t *present);

/* The same, but `hits` gets a uint32 for each group, and needs no alignment. */
enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits);

/* Checks every key before it applies any. Then as filter_add() and filter_delete(), a slice at a
 * time; between slices it waits if the log is far behind. STATUS_BUSY says that the entry was
 * dropped, cleared or replaced since it was found: find the name again and repeat the call.
 * The bitmap may be NULL. */
enum status engine_add(struct access *access, struct entry *entry, const struct keys *keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status engine_delete(struct access *access, struct entry *entry, const struct keys *keys,
                          uint8_t *removed, size_t *n_applied);

/* ---- The catalog ---- */

/* STATUS_EXISTS if the name is taken, unless `or_find`. *out, if asked for, is a new reference. */
enum status engine_create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          bool or_find, struct entry **out);

enum install_flags {
    INSTALL_READ_ONLY = 1, /* takes no writes, and is not stored in the data directory */
    INSTALL_BORROWED = 2,  /* the caller frees the filter, after engine_close() */
    INSTALL_IF_ABSENT = 4, /* STATUS_EXISTS if the name is taken */
};

/* Blocks until `filter` is stored and placed, then makes `name` mean it in one step. Takes the
 * filter, even on failure, unless it is borrowed. Refuses to replace a filter with other keys. */
enum status engine_install(struct access *access, struct bytes name, struct filter *filter,
                           unsigned flags);

/* Reads a filter file and installs it read-only. On failure the name keeps its filter. */
enum status engine_load_file(struct engine *engine, struct bytes name, const char *path);
