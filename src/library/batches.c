/* batches.c: the public API's calls on keys and records. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/info.h"
#include "engine/write/records.h"
#include "engine/write/write.h"
#include "filter/keys/records.h"
#include "library/cores.h"
#include "library/handles.h"
#include "store/lazy_file.h"

_Static_assert(sizeof(struct filterd_text) == sizeof(struct bytes) &&
                   offsetof(struct filterd_text, size_bytes) == offsetof(struct bytes, size),
               "public texts are cast to ours");

static enum status take_keys(const struct filterd_keys *keys, struct keys *out)
{
    if (keys->form == FILTERD_KEYS_TEXTS) {
        *out = (struct keys){KEYS_TEXT, keys->n_keys, .items = keys->data};
        return STATUS_OK;
    }
    if (keys->form == FILTERD_KEYS_OFFSETS) {
        struct bytes offsets = {(const char *)keys->offsets,
                                (keys->n_keys + 1) * sizeof *keys->offsets};
        return keys_from_offsets(offsets, (struct bytes){keys->data, keys->offsets[keys->n_keys]},
                                 out);
    }
    size_t width_bytes = keys->form == FILTERD_KEYS_DIGESTS ? sizeof(uint64_t) : keys->width_bytes;
    struct bytes data = {keys->data, 0};
    if ((unsigned)keys->form > FILTERD_KEYS_DIGESTS ||
        __builtin_mul_overflow(keys->n_keys, width_bytes, &data.size))
        return fail_with(STATUS_INVALID, "the keys' form or number is impossible");
    return keys->form == FILTERD_KEYS_DIGESTS ? keys_from_digests(data, out)
                                              : keys_from_width(width_bytes, data, out);
}

static enum status take_records(const struct filterd_keys *records, struct keys *out)
{
    enum status status = take_keys(records, out);
    if (status == STATUS_OK && keys_size_bytes(out) > UINT32_MAX)
        return fail_with(STATUS_INVALID, "the records of one call must have under 4 GiB");
    return status;
}

static enum status check_share(double max_seen)
{
    return max_seen >= 0 && max_seen <= 1
               ? STATUS_OK
               : fail_with(STATUS_INVALID, "max_seen must be a share from 0 to 1");
}

/* Reads what a lookup needs of a read-only filter's file. */
static enum status read_for(struct filterd_filter *filter, const struct keys *keys,
                            bool are_records)
{
    if (!filter->file || lazy_file_is_whole(filter->file) || keys->n_keys == 0)
        return STATUS_OK;
    if (keys->n_keys > lazy_file_max_keys(filter->file))
        return handles_read_all(filter);
    struct key_format format = entry_key_format(filter->entry);
    enum status status = are_records ? keys_check_records(keys, format) : keys_check(keys, &format);
    if (status != STATUS_OK)
        return status;
    /* One key too many makes it read everything, so records are cut no further. */
    size_t room = are_records ? lazy_file_max_keys(filter->file) + 1 : keys->n_keys, n_keys = 0;
    uint64_t *digests = malloc(room * sizeof *digests);
    if (!digests)
        return fail_no_memory();
    if (!are_records)
        keys_digest(keys, format, 0, n_keys = room, digests);
    for (size_t i = 0; i < keys->n_keys && n_keys < room; i++) {
        struct record_cut cut;
        record_cut_start(&cut, format, keys_item(keys, i));
        n_keys += record_cut_next(&cut, digests + n_keys, room - n_keys);
    }
    status = lazy_file_read(filter->file, &filter->entry->lock, digests, n_keys);
    free(digests);
    return status;
}

static enum filterd_status query(struct filterd_filter *filter, const struct filterd_keys *keys,
                                 bool are_records, void *answers)
{
    struct keys own;
    enum status status = handles_begin_lookup(filter);
    if (status == STATUS_OK)
        status = (are_records ? take_records : take_keys)(keys, &own);
    if (status == STATUS_OK)
        status = read_for(filter, &own, are_records);
    if (status == STATUS_OK)
        status = are_records ? cores_query_records(filter->entry, &own, answers)
                             : cores_query(filter->entry, &own, answers);
    return handles_end_use(filter, status);
}

enum filterd_status filterd_filter_query(struct filterd_filter *filter,
                                         const struct filterd_keys *keys, uint8_t *present)
{
    return query(filter, keys, false, present);
}

enum filterd_status filterd_filter_query_records(struct filterd_filter *filter,
                                                 const struct filterd_keys *records,
                                                 uint32_t *counts)
{
    return query(filter, records, true, counts);
}

enum filterd_status filterd_filter_contains(struct filterd_filter *filter, const char *key,
                                            size_t size_bytes, bool *present)
{
    struct access access = access_to(filter);
    uint64_t n_copies = 0;
    struct bytes text = {key, size_bytes};
    enum status status = handles_begin_lookup(filter);
    if (status == STATUS_OK && filter->file)
        status = read_for(filter, &(struct keys){KEYS_TEXT, 1, .items = &text}, false);
    if (status == STATUS_OK)
        status = entry_count(&access, filter->entry, text, &n_copies);
    *present = n_copies > 0;
    return handles_end_use(filter, status);
}

static enum filterd_status write_keys(struct filterd_filter *filter,
                                      const struct filterd_keys *keys, bool deletes,
                                      uint8_t *answers, size_t *n_applied)
{
    struct access access = access_to(filter);
    struct keys own;
    size_t n_done = 0;
    enum status status = handles_begin_use(filter, true);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK)
        status = deletes ? engine_delete(&access, filter->entry, &own, answers, &n_done)
                         : engine_add(&access, filter->entry, &own, ADD_ALWAYS, answers, &n_done);
    if (n_applied)
        *n_applied = n_done;
    return handles_end_use(filter, status);
}

enum filterd_status filterd_filter_add(struct filterd_filter *filter,
                                       const struct filterd_keys *keys, uint8_t *was_new,
                                       size_t *n_applied)
{
    return write_keys(filter, keys, false, was_new, n_applied);
}

enum filterd_status filterd_filter_delete(struct filterd_filter *filter,
                                          const struct filterd_keys *keys, uint8_t *removed,
                                          size_t *n_applied)
{
    return write_keys(filter, keys, true, removed, n_applied);
}

static enum status add_records(struct filterd_filter *filter, struct record_add *add)
{
    size_t n_records = add->records->n_keys;
    void *spare_added = add->added ? NULL : (add->added = malloc(bitmap_bytes(n_records) + 1));
    void *spare_counts =
        add->counts ? NULL : (add->counts = calloc(n_records + 1, GROUP_PAIR_BYTES));
    struct access access = access_to(filter);
    enum status status =
        add->added && add->counts ? check_share(add->max_seen_share) : fail_no_memory();
    if (status == STATUS_OK)
        status = engine_add_records(&access, filter->entry, add);
    free(spare_added);
    free(spare_counts);
    return status;
}

enum filterd_status filterd_filter_add_records(struct filterd_filter *filter,
                                               const struct filterd_keys *records, double max_seen,
                                               uint8_t *added, uint32_t *counts, size_t *n_applied)
{
    return filterd_filter_add_records_with_receipts(filter, records, max_seen, NULL, added, counts,
                                                    n_applied);
}

enum filterd_status filterd_filter_add_records_with_receipts(
    struct filterd_filter *filter, const struct filterd_keys *records, double max_seen,
    const uint64_t *receipts, uint8_t *added, uint32_t *counts, size_t *n_applied)
{
    struct keys own;
    struct record_add add = {&own, max_seen, receipts, .added = added, .counts = counts};
    enum status status = handles_begin_use(filter, true);
    if (status == STATUS_OK)
        status = take_records(records, &own);
    if (status == STATUS_OK)
        status = add_records(filter, &add);
    if (n_applied)
        *n_applied = add.n_applied;
    return handles_end_use(filter, status);
}

enum filterd_status filterd_filter_add_groups(struct filterd_filter *filter,
                                              const struct filterd_keys *keys,
                                              const uint32_t *offsets, size_t n_groups,
                                              double max_seen, uint8_t *added, uint32_t *hits,
                                              size_t *n_applied)
{
    struct access access = access_to(filter);
    struct bytes bounds = {(const char *)offsets, (n_groups + 1) * sizeof *offsets};
    struct keys own;
    struct groups groups;
    size_t n_done = 0;
    enum status status = handles_begin_use(filter, true);
    if (status == STATUS_OK)
        status = check_share(max_seen);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK)
        status = groups_from_offsets(bounds, own.n_keys, &groups);
    if (status == STATUS_OK)
        status = engine_add_groups(&access, filter->entry, &own, groups, max_seen, NULL, added,
                                   hits, &n_done);
    if (n_applied)
        *n_applied = n_done;
    return handles_end_use(filter, status);
}

/* ---- Digests ---- */

enum filterd_status filterd_digest_keys(enum filterd_key_type key_type,
                                        const struct filterd_keys *keys, uint64_t *digests)
{
    struct key_format format;
    struct keys own;
    enum status status = take_format(key_type, &format);
    if (status == STATUS_OK)
        status = take_keys(keys, &own);
    if (status == STATUS_OK && (status = keys_check(&own, &format)) == STATUS_OK)
        keys_digest(&own, format, 0, own.n_keys, digests);
    return public_status(status);
}

enum filterd_status filterd_digest_records(enum filterd_key_type key_type,
                                           const struct filterd_keys *records, uint64_t *digests,
                                           uint64_t *offsets)
{
    struct key_format format;
    struct keys own;
    enum status status = take_format(key_type, &format);
    if (status == STATUS_OK)
        status = take_keys(records, &own);
    if (status == STATUS_OK)
        status = keys_check_records(&own, format);
    offsets[0] = 0;
    for (size_t i = 0; status == STATUS_OK && i < own.n_keys; i++)
        offsets[i + 1] =
            offsets[i] + record_digests(format, keys_item(&own, i), digests + offsets[i]);
    return public_status(status);
}
