/* engine.h: named filters, with their locks, their log and their place on a card.
 *
 * Any thread may call. Nothing here, or in the headers below, waits for the disk or takes a lock
 * for long, except where a comment says that it blocks. */
#pragma once

#include "engine/catalog/catalog.h"
#include "engine/durable.h"
#include "engine/lookup/query.h"
#include "engine/memory.h"
#include "engine/write/write.h"

struct engine_options {
    enum engine_choice choice; /* ENGINE_GPU without a usable card is an error */
    bool is_quiet;             /* ENGINE_AUTO logs no reason for doing without a card */
    struct gpu_options gpu;    /* zeros mean defaults */
    uint64_t max_memory_bytes; /* 0 is most of the machine's or the cgroup's */
    const char *data_dir;      /* NULL keeps no state */
    bool read_only;            /* refuse all writes but engine_load_file() */
    enum fsync_policy fsync;
    uint64_t snapshot_log_bytes; /* the least log that sets off a snapshot; 0 is the default */
    struct budget
        *commit_memory;          /* for large commits and dumps; outlives the engine. May be NULL */
    bool salvages;               /* start on what is sound of a damaged directory */
    uint64_t restore_timeout_ms; /* how long a restore waits for a chunk; 0 is five minutes */
    bool starts_following;       /* as engine_set_following(), before anything can expire */
};

/* Blocks while it recovers `data_dir` and places what it finds. */
enum status engine_open(const struct engine_options *options, struct engine **out);
/* Syncs the log and frees everything. No entry may still be held. */
enum status engine_close(struct engine *engine);
