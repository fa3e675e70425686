/* groups.c: the conditional add, with one hold of the filter's lock for each of its steps. */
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
    struct access *access;
    struct entry *entry;
    const struct keys *keys;
    struct key_format format;
    struct groups groups;
    bool is_long;
    struct group_add add;
};

static enum status add_step(struct group_write *write)
{
    struct access *access = write->access;
    struct filter *filter = write->entry->filter;
    struct edit edit;
    access_throttle(access, write_size_of(write->keys));
    bool was_long = access->is_long;
    access->is_long |= write->is_long;
    enum status status = edit_begin(&edit, access, write->entry);
    access->is_long = was_long;
    if (status != STATUS_OK)
        return status;
    size_t first = write->add.n_applied;
    status = filter_check_hex_bytes(filter, write->format.hex_bytes);
    if (status == STATUS_OK)
        status = filter_add_some_groups(filter, &write->add, edit.effects);
    enum status fixed = write->add.n_applied > first
                            ? filter_fix_hex_bytes(filter, write->format.hex_bytes, edit.effects)
                            : STATUS_OK;
    edit_end(&edit);
    return status == STATUS_OK ? fixed : status;
}

static enum status add_until(struct group_write *write, size_t end, const uint64_t *digests)
{
    write->add.n_groups = end;
    write->add.digests = digests;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && write->add.n_applied < end) {
        status = add_step(write);
        if (status == STATUS_NO_MEMORY && turning_make_room(write->access))
            status = STATUS_OK;
    }
    return status;
}

/* Hashes as many whole groups at a time as there is memory for, before it takes the lock. */
static enum status hash_and_add(struct group_write *write, size_t largest_keys)
{
    struct groups groups = write->groups;
    size_t n_keys = write->keys->n_keys, max_keys = max_u64(largest_keys, SLICE_KEYS);
    size_t ample_keys = max_u64(min_u64(n_keys, GROUPS_AMPLE_KEYS), max_keys);
    struct budget *budget = write->access->engine->buffers;
    size_t extra_bytes = (ample_keys - max_keys) * sizeof(uint64_t);
    if (extra_bytes > 0 && budget_take(budget, extra_bytes) == STATUS_OK)
        max_keys = ample_keys;
    uint64_t *digests = malloc(max_keys * sizeof *digests);
    enum status status = digests ? STATUS_OK : fail_no_memory();
    while (status == STATUS_OK && write->add.n_applied < groups.n_groups) {
        size_t first = write->add.n_applied, first_key = groups_first_key(groups, first);
        size_t end = n_keys - first_key <= max_keys ? groups.n_groups
                                                    : groups_find(groups, first_key + max_keys);
        keys_digest(write->keys, write->format, first_key, n_keys_in(groups, first, end), digests);
        status = add_until(write, end, digests);
    }
    free(digests);
    budget_give(budget, max_keys == ample_keys ? extra_bytes : 0);
    return status;
}

enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, const void *receipts,
                              uint8_t *added, void *hits, size_t *n_applied)
{
    struct group_write write = {access,
                                entry,
                                keys,
                                entry_key_format(entry),
                                groups,
                                .add = {.offsets = groups.offsets,
                                        .max_seen_share = max_seen_share,
                                        .receipts = receipts,
                                        .n_threads = access->engine->n_cores,
                                        .added = added,
                                        .hits = hits}};
    *n_applied = 0;
    enum status status = edit_allowed(entry);
    if (status == STATUS_OK)
        status = keys_check(keys, &write.format);
    if (status != STATUS_OK || groups.n_groups == 0)
        return status;

    size_t max_keys = 0;
    for (size_t i = 0; i < groups.n_groups; i++)
        max_keys = max_u64(max_keys, n_keys_in(groups, i, i + 1));
    if (max_keys > GROUP_MAX_ADDED_KEYS)
        return fail_with(STATUS_INVALID, "a group to add may have %d keys, and one has %zu",
                         GROUP_MAX_ADDED_KEYS, max_keys);
    /* A group that is too large for the filter's own arrays is copied, to join its receipt. */
    size_t copy_bytes = receipts && max_keys > SMALL_WRITE_KEYS ? max_keys * sizeof(uint64_t) : 0;
    if ((status = budget_take(access->engine->buffers, copy_bytes)) != STATUS_OK)
        return status;
    write.is_long = max_keys > SMALL_WRITE_KEYS;
    memset(added, 0, bitmap_bytes(groups.n_groups));
    if (keys->form == KEYS_DIGESTS && keys->data && (uintptr_t)keys->data % sizeof(uint64_t) == 0)
        status = add_until(&write, groups.n_groups, (const void *)keys->data);
    else
        status = hash_and_add(&write, max_keys);
    budget_give(access->engine->buffers, copy_bytes);
    *n_applied = write.add.n_applied;
    return status;
}
