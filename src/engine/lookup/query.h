/* query.h: lookups that wait for their answers. Any thread may call.
 *
 * They block while the GPU works, unless the access is quick or in a transaction: the CPU answers
 * those. STATUS_GPU says that the tables are lost. */
#pragma once

#include "engine/lookup/groups.h"
#include "filter/keys/keys.h"

struct access;
struct entry;

enum status engine_query(struct access *access, struct entry *entry, const struct keys *keys,
                         uint8_t *present);

/* `hits` gets a uint32 for each group, and needs no alignment. */
enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits);
