/* groups.c: checking groups, and counting their hits. */
#include "engine/lookup/groups.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/engine.h"

enum status groups_from_offsets(struct bytes offsets, size_t n_keys, struct groups *out)
{
    if (offsets.size == 0 || offsets.size % sizeof(uint32_t) != 0)
        return fail_with(STATUS_INVALID, "group offsets are one or more uint32, not %zu bytes",
                         offsets.size);
    struct groups groups = {offsets.size / sizeof(uint32_t) - 1, offsets.data};
    if (groups_first_key(groups, 0) != 0 || groups_first_key(groups, groups.n_groups) != n_keys)
        return fail_with(STATUS_INVALID,
                         "group offsets must run from 0 to the number of keys, %zu, but run from "
                         "%zu to %zu",
                         n_keys, groups_first_key(groups, 0),
                         groups_first_key(groups, groups.n_groups));
    for (size_t i = 0; i < groups.n_groups; i++)
        if (groups_first_key(groups, i + 1) < groups_first_key(groups, i))
            return fail_with(STATUS_INVALID, "group offset %zu is less than the one before it",
                             i + 1);
    *out = groups;
    return STATUS_OK;
}

enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits)
{
    uint8_t *present = malloc(bitmap_bytes(keys->n_keys) + 1); /* there may be no keys */
    if (!present)
        return fail_no_memory();
    enum status status = engine_query(access, entry, keys, present);
    for (size_t i = 0; status == STATUS_OK && i < groups.n_groups; i++)
        store_u32(
            (char *)hits + i * sizeof(uint32_t),
            (uint32_t)bitmap_count(present, groups_first_key(groups, i),
                                   groups_first_key(groups, i + 1) - groups_first_key(groups, i)));
    free(present);
    return status;
}
