/* reference.h: a filter of records, in this process or on a server, for many threads to ask. */
#pragma once

#include "cli/remote.h"
#include "engine/engine.h"

/* Set `name`, `facts` and, for a server, `target`. Zero the rest. */
struct reference {
    const char *name;
    struct facts facts;
    const struct remote_target *target;
    struct engine *engine;
    struct entry *entry;
};

/* Without a `target`: loads the file, and places it. reference_close() must follow. */
enum status reference_load(struct reference *reference, struct engine_options options);
void reference_close(struct reference *reference);

/* *client is the calling thread's own connection, which starts as NULL and is the caller's to
 * close. `counts` gets two numbers for each record: its hits and its keys. */
enum status reference_count(const struct reference *reference, struct filterd_client **client,
                            const struct keys *records, uint32_t *counts);
enum status reference_query(const struct reference *reference, struct filterd_client **client,
                            const uint64_t *digests, size_t n_keys, uint8_t *present);
