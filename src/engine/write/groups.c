/* groups.c: the conditional add. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/turning.h"
#include "engine/write/edit.h"
#include "engine/write/write.h"

static size_t n_keys_in(struct groups groups, size_t first_group, size_t end_group)
{
    return groups_first_key(groups, end_group) - groups_first_key(groups, first_group);
}

struct group_add {
    const struct keys *keys;
    struct key_format format;
    struct groups groups;
    double max_seen_share;
    uint8_t *added;
    char *hits;
    size_t n_applied;
    uint64_t *digests; /* these two have room for a slice, or the largest group */
    uint8_t *bits;
};

/* The part of a refused group that was left in the filter would later make the rest look seen. */
static enum status add_group(struct edit *edit, struct group_add *add, const uint64_t *digests)
{
    struct filter *filter = edit->entry->filter;
    size_t group = add->n_applied, n_keys = n_keys_in(add->groups, group, group + 1);
    filter_query(filter, digests, n_keys, add->bits);
    size_t n_hits = bitmap_count(add->bits, 0, n_keys);
    /* The quotient rounds as the share's decimal did; 0.57 * 100 would fall short of 57. */
    bool wanted = n_keys == 0 || (double)n_hits / (double)n_keys <= add->max_seen_share;
    enum status status =
        wanted ? filter_add_whole(filter, digests, n_keys, add->bits, edit->effects) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    store_u32(add->hits + group * sizeof(uint32_t), (uint32_t)n_hits);
    bitmap_put(add->added, group, wanted);
    add->n_applied++;
    return STATUS_OK;
}

/* As many whole groups as fit a slice, and at least one. */
static enum status add_slice(struct access *access, struct entry *entry, struct group_add *add)
{
    struct groups groups = add->groups;
    size_t first = add->n_applied, end = first + 1;
    while (end < groups.n_groups && end - first < SLICE_KEYS &&
           n_keys_in(groups, first, end + 1) <= SLICE_KEYS)
        end++;
    keys_digest(add->keys, add->format, groups_first_key(groups, first),
                n_keys_in(groups, first, end), add->digests);

    struct edit edit;
    access_throttle(access, write_size_of(add->keys));
    bool was_long = access->is_long;
    access->is_long |= n_keys_in(groups, first, end) > SLICE_KEYS;
    enum status status = edit_begin(&edit, access, entry);
    access->is_long = was_long;
    if (status != STATUS_OK)
        return status;
    status = filter_check_hex_bytes(entry->filter, add->format.hex_bytes);
    while (status == STATUS_OK && add->n_applied < end)
        status = add_group(&edit, add, add->digests + n_keys_in(groups, first, add->n_applied));
    enum status fixed =
        add->n_applied > first
            ? filter_fix_hex_bytes(entry->filter, add->format.hex_bytes, edit.effects)
            : STATUS_OK;
    edit_end(&edit);
    return status == STATUS_OK ? fixed : status;
}

enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, uint8_t *added,
                              void *hits, size_t *n_applied)
{
    struct group_add add = {.keys = keys,
                            .format = entry_key_format(entry),
                            .groups = groups,
                            .max_seen_share = max_seen_share,
                            .added = added,
                            .hits = hits};
    *n_applied = 0;
    enum status status = edit_allowed(entry);
    if (status == STATUS_OK)
        status = keys_check(keys, &add.format);
    if (status != STATUS_OK || groups.n_groups == 0)
        return status;

    size_t max_keys = SLICE_KEYS;
    for (size_t i = 0; i < groups.n_groups; i++)
        max_keys = max_u64(max_keys, n_keys_in(groups, i, i + 1));
    if (max_keys > GROUP_MAX_ADDED_KEYS)
        return fail_with(STATUS_INVALID, "a group to add may have %d keys, and one has %zu",
                         GROUP_MAX_ADDED_KEYS, max_keys);
    add.digests = malloc(max_keys * sizeof *add.digests + bitmap_bytes(max_keys));
    if (!add.digests)
        return fail_no_memory();
    add.bits = (uint8_t *)(add.digests + max_keys);
    memset(added, 0, bitmap_bytes(groups.n_groups));
    while (status == STATUS_OK && add.n_applied < groups.n_groups) {
        status = add_slice(access, entry, &add);
        if (status == STATUS_NO_MEMORY && turning_make_room(access))
            status = STATUS_OK;
    }
    free(add.digests);
    *n_applied = add.n_applied;
    return status;
}
