/* groups.c: checking and searching offsets. */
#include "engine/lookup/groups.h"

#include "base/offsets.h"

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
    size_t fall = offsets_find_fall(offsets.data, groups.n_groups);
    if (fall < groups.n_groups)
        return fail_with(STATUS_INVALID, "group offset %zu is less than the one before it",
                         fall + 1);
    *out = groups;
    return STATUS_OK;
}

size_t groups_find(struct groups groups, size_t key)
{
    size_t first = 0, end = groups.n_groups;
    while (end - first > 1) {
        size_t middle = (first + end) / 2;
        if (groups_first_key(groups, middle) <= key)
            first = middle;
        else
            end = middle;
    }
    return first;
}

void groups_pair_hits(struct groups groups, const void *hits, void *pairs)
{
    for (size_t i = groups.n_groups; i-- > 0;) {
        char *pair = (char *)pairs + i * GROUP_PAIR_BYTES;
        store_u32(pair, load_u32((const char *)hits + i * sizeof(uint32_t)));
        store_u32(pair + sizeof(uint32_t),
                  (uint32_t)(groups_first_key(groups, i + 1) - groups_first_key(groups, i)));
    }
}
