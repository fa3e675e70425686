/* records.c: records become groups of digests, a slice at a time. */
#include "engine/write/records.h"

#include "base/bitmap.h"
#include "engine/entry.h"
#include "engine/write/write.h"
#include "filter/groups.h"
#include "filter/keys/records.h"

enum {
    MAX_SLICE_RECORDS = 4096,
    PIECE_KEYS = 1 << 20, /* many for each core */
};

struct slice {
    size_t n_records;
    struct buffer digests;
    uint32_t offsets[MAX_SLICE_RECORDS + 1];
};

/* A chromosome cannot go in as one step. Without a condition, no verdict rests on that. */
static bool goes_in_pieces(const struct record_add *add, struct key_format format, size_t index)
{
    return format.type == KEY_KMERS && add->max_seen_share == 1 &&
           keys_item(add->records, index).size > GROUP_MAX_ADDED_KEYS;
}

static bool has_too_many_keys(struct key_format format, struct bytes record)
{
    if (record_max_keys(record.size) <= GROUP_MAX_ADDED_KEYS)
        return false;
    uint64_t digests[1024];
    struct record_cut cut;
    record_cut_start(&cut, format, record);
    size_t n_keys = 0, n_cut;
    do
        n_keys += n_cut = record_cut_next(&cut, digests, COUNT_OF(digests));
    while (n_cut == COUNT_OF(digests) && n_keys <= GROUP_MAX_ADDED_KEYS);
    return n_keys > GROUP_MAX_ADDED_KEYS;
}

static enum status check_records(const struct record_add *add, struct key_format format)
{
    const struct keys *records = add->records;
    enum status status = keys_check_records(records, format);
    for (size_t i = 0; status == STATUS_OK && i < records->n_keys; i++)
        if (!goes_in_pieces(add, format, i) && has_too_many_keys(format, keys_item(records, i)))
            status = fail_with(
                STATUS_INVALID, "a record to add%s may have %d keys, and record %zu has more",
                format.type == KEY_KMERS ? " with a share under 1" : "", GROUP_MAX_ADDED_KEYS, i);
    return status;
}

static enum status cut_slice(const struct record_add *add, struct key_format format,
                             struct slice *slice)
{
    size_t n_left = min_u64(add->records->n_keys - add->n_applied, MAX_SLICE_RECORDS);
    slice->n_records = slice->digests.size = slice->offsets[0] = 0;
    while (slice->n_records < n_left && slice->offsets[slice->n_records] < GROUPS_AMPLE_KEYS &&
           !goes_in_pieces(add, format, add->n_applied + slice->n_records)) {
        struct bytes record = keys_item(add->records, add->n_applied + slice->n_records);
        enum status status = record_append_digests(format, record, &slice->digests);
        if (status != STATUS_OK)
            return status;
        slice->offsets[++slice->n_records] = (uint32_t)(slice->digests.size / sizeof(uint64_t));
    }
    return STATUS_OK;
}

static enum status add_slice(struct access *access, struct entry *entry, struct record_add *add,
                             const struct slice *slice)
{
    uint8_t added[MAX_SLICE_RECORDS / 8];
    uint32_t hits[MAX_SLICE_RECORDS];
    struct keys keys;
    struct groups groups = {slice->n_records, (const char *)slice->offsets};
    size_t first = add->n_applied, n_done = 0;
    const char *receipts = add->receipts;
    enum status status = keys_from_digests(buffer_bytes(&slice->digests), &keys);
    if (status == STATUS_OK)
        status = engine_add_groups(access, entry, &keys, groups, add->max_seen_share,
                                   receipts ? receipts + first * sizeof(uint64_t) : NULL, added,
                                   hits, &n_done);
    bitmap_copy(add->added, first, added, 0, n_done);
    groups.n_groups = n_done;
    groups_pair_hits(groups, hits, (char *)add->counts + first * GROUP_PAIR_BYTES);
    add->n_applied += n_done;
    return status;
}

static enum status add_pieces(struct access *access, struct entry *entry, struct record_add *add,
                              struct key_format format, struct buffer *scratch)
{
    size_t room = PIECE_KEYS;
    scratch->size = 0;
    if (!buffer_reserve(scratch, room * sizeof(uint64_t) + bitmap_bytes(room)))
        return STATUS_NO_MEMORY;
    uint64_t *digests = (uint64_t *)scratch->data;
    uint8_t *was_new = (uint8_t *)(digests + room);
    uint32_t counts[2] = {0};
    struct record_cut cut;
    record_cut_start(&cut, format, keys_item(add->records, add->n_applied));
    while (cut.rest.size > 0) {
        size_t n_keys = record_cut_next(&cut, digests, room), n_done;
        struct keys keys = {KEYS_DIGESTS, n_keys, .data = scratch->data,
                            .width_bytes = sizeof *digests};
        enum status status = engine_add(access, entry, &keys, ADD_ALWAYS, was_new, &n_done);
        if (status != STATUS_OK)
            return status;
        counts[0] += (uint32_t)(n_keys - bitmap_count(was_new, 0, n_keys));
        counts[1] += (uint32_t)n_keys;
    }
    memcpy((char *)add->counts + add->n_applied * GROUP_PAIR_BYTES, counts, sizeof counts);
    bitmap_put(add->added, add->n_applied++, true);
    return STATUS_OK;
}

enum status engine_add_records(struct access *access, struct entry *entry, struct record_add *add)
{
    struct key_format format = entry_key_format(entry);
    add->n_applied = 0;
    enum status status = check_records(add, format);
    if (status != STATUS_OK)
        return status;
    memset(add->added, 0, bitmap_bytes(add->records->n_keys));
    struct slice slice;
    slice.digests = (struct buffer){.budget = add->budget};
    do { /* even with no records, a filter that takes no writes says so */
        if (add->records->n_keys > 0 && goes_in_pieces(add, format, add->n_applied))
            status = add_pieces(access, entry, add, format, &slice.digests);
        else if ((status = cut_slice(add, format, &slice)) == STATUS_OK)
            status = add_slice(access, entry, add, &slice);
    } while (status == STATUS_OK && add->n_applied < add->records->n_keys);
    buffer_free(&slice.digests);
    return status;
}
