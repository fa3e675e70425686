/* groups.c: the conditional add. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/turning.h"
#include "engine/write/edit.h"
#include "engine/write/write.h"
#include "filter/groups.h"

static size_t n_keys_in(struct groups groups, size_t first_group, size_t end_group)
{
    return groups_first_key(groups, end_group) - groups_first_key(groups, first_group);
}

struct group_write {
    const struct keys *keys;
    struct key_format format;
    struct groups groups;
    uint64_t *digests; /* room for a slice, or the largest group */
    struct group_add add;
};

/* As many whole groups as fit a slice, and at least one. */
static enum status add_slice(struct access *access, struct entry *entry, struct group_write *write)
{
    struct groups groups = write->groups;
    size_t first = write->add.n_applied, end = first + 1;
    while (end < groups.n_groups && end - first < SLICE_KEYS &&
           n_keys_in(groups, first, end + 1) <= SLICE_KEYS)
        end++;
    keys_digest(write->keys, write->format, groups_first_key(groups, first),
                n_keys_in(groups, first, end), write->digests);
    write->add.digests = write->digests;
    write->add.n_groups = end;

    struct edit edit;
    access_throttle(access, write_size_of(write->keys));
    bool was_long = access->is_long;
    access->is_long |= n_keys_in(groups, first, end) > SLICE_KEYS;
    enum status status = edit_begin(&edit, access, entry);
    access->is_long = was_long;
    if (status != STATUS_OK)
        return status;
    status = filter_check_hex_bytes(entry->filter, write->format.hex_bytes);
    if (status == STATUS_OK)
        status = filter_add_groups(entry->filter, &write->add, edit.effects);
    enum status fixed =
        write->add.n_applied > first
            ? filter_fix_hex_bytes(entry->filter, write->format.hex_bytes, edit.effects)
            : STATUS_OK;
    edit_end(&edit);
    return status == STATUS_OK ? fixed : status;
}

enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, const void *receipts,
                              uint8_t *added, void *hits, size_t *n_applied)
{
    struct group_write write = {keys, entry_key_format(entry), groups,
                                .add = {.offsets = groups.offsets,
                                        .max_seen_share = max_seen_share,
                                        .receipts = receipts,
                                        .added = added,
                                        .hits = hits}};
    *n_applied = 0;
    enum status status = edit_allowed(entry);
    if (status == STATUS_OK)
        status = keys_check(keys, &write.format);
    if (status != STATUS_OK || groups.n_groups == 0)
        return status;

    size_t max_keys = SLICE_KEYS;
    for (size_t i = 0; i < groups.n_groups; i++)
        max_keys = max_u64(max_keys, n_keys_in(groups, i, i + 1));
    if (max_keys > GROUP_MAX_ADDED_KEYS)
        return fail_with(STATUS_INVALID, "a group to add may have %d keys, and one has %zu",
                         GROUP_MAX_ADDED_KEYS, max_keys);
    write.digests = malloc(max_keys * sizeof *write.digests);
    if (!write.digests)
        return fail_no_memory();
    memset(added, 0, bitmap_bytes(groups.n_groups));
    while (status == STATUS_OK && write.add.n_applied < groups.n_groups) {
        status = add_slice(access, entry, &write);
        if (status == STATUS_NO_MEMORY && turning_make_room(access))
            status = STATUS_OK;
    }
    free(write.digests);
    *n_applied = write.add.n_applied;
    return status;
}
