/* query.h: lookups that wait for their answers. Any thread may call.
 *
 * They block while the GPU works, unless the access is quick or in a transaction: the CPU answers
 * those. STATUS_GPU says that the tables are lost. */
#pragma once

#include "engine/access.h"
#include "engine/lookup/groups.h"

enum status engine_query(struct access *access, struct entry *entry, const struct keys *keys,
                         uint8_t *present);

/* `hits` gets a uint32 for each group, and needs no alignment. */
enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits);

/* The filter's key type cuts each record into keys. `counts` gets two uint32 for each, its hits and
 * its keys. The records have under 4 GiB in all. `budget` is charged 4 bytes for each. */
enum status engine_query_records(struct access *access, struct entry *entry,
                                 const struct keys *records, struct budget *budget, void *counts);

/* For src/engine. Batchers are kept between these lookups, and neither call waits. */
struct batcher *query_take_batcher(struct engine *engine);               /* NULL if there is none */
void query_keep_batcher(struct engine *engine, struct batcher *batcher); /* or frees it */
