/* write.c: adds and deletes, a slice at a time. Keys are hashed before the lock is taken. */
#include "engine/write/write.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/turning.h"
#include "engine/write/edit.h"
#include "engine/write/parallel_add.h"
#include "filter/foreign/imported.h"
#include "filter/layout.h"

/* The crew idles while the lock changes hands, so it gets about half a millisecond's work. */
enum { SHARED_SLICE_KEYS = 65536 };

struct write {
    struct access *access;
    struct entry *entry;
    const struct keys *keys;
    struct key_format format;
    bool deletes, is_shared;
    enum add_mode mode;
    uint8_t *answers; /* may be NULL */
    size_t n_applied;
    uint64_t *shared_digests; /* NULL, or room for SHARED_SLICE_KEYS */
};

/* A write that is refused whole does not fix the length of hex keys. */
static enum status add_digests(const struct write *write, const uint64_t *digests, size_t n_keys,
                               uint8_t *was_new, size_t *n_done, struct buffer *effects)
{
    struct filter *filter = write->entry->filter;
    enum status status = filter_check_hex_bytes(filter, write->format.hex_bytes);
    if (status == STATUS_OK)
        status = filter_add(filter, digests, n_keys, write->mode, was_new, n_done, effects);
    if (status != STATUS_OK && *n_done == 0)
        return status;
    enum status fixed = filter_fix_hex_bytes(filter, write->format.hex_bytes, effects);
    return status == STATUS_OK ? fixed : status;
}

static enum status apply_digests(struct write *write, const uint64_t *digests, size_t n_keys,
                                 uint8_t *answers, size_t *n_done)
{
    struct filter *filter = write->entry->filter;
    struct edit edit;
    access_throttle(write->access, write_size_of(write->keys));
    enum status status = edit_begin(&edit, write->access, write->entry);
    if (status != STATUS_OK)
        return status;
    if (write->entry->imported && write->deletes)
        status = imported_delete(filter, write->keys, write->n_applied, n_keys, answers, n_done,
                                 edit.effects);
    else if (write->entry->imported)
        status = imported_add(filter, write->keys, write->n_applied, n_keys, write->mode, answers,
                              n_done, edit.effects);
    else if (write->deletes)
        status = filter_delete(filter, digests, n_keys, answers, n_done, edit.effects);
    else
        status = add_digests(write, digests, n_keys, answers, n_done, edit.effects);
    if (write->deletes && *n_done > 0)
        entry_note_removal(write->entry);
    if (n_keys >= PARALLEL_MIN_KEYS)
        parallel_add_review(write->entry, layout_of(write->entry->kind)->parallel);
    write->is_shared = n_keys >= SLICE_KEYS && filter_shares_write(filter, SHARED_SLICE_KEYS);
    edit_end(&edit);
    return status;
}

static enum status write_slice(struct write *write)
{
    if (write->is_shared && !write->shared_digests)
        write->shared_digests = malloc(SHARED_SLICE_KEYS * sizeof(uint64_t));
    bool is_shared = write->is_shared && write->shared_digests;
    uint64_t few[SLICE_KEYS], *digests = is_shared ? write->shared_digests : few;
    uint8_t unwanted[SHARED_SLICE_KEYS / 8];
    uint8_t *answers = write->answers ? write->answers + bitmap_bytes(write->n_applied) : unwanted;
    size_t n_done = 0, n_keys = min_u64(is_shared ? SHARED_SLICE_KEYS : SLICE_KEYS,
                                        write->keys->n_keys - write->n_applied);
    keys_digest(write->keys, write->format, write->n_applied, n_keys, digests);
    memset(answers, 0, bitmap_bytes(n_keys));
    enum status status = apply_digests(write, digests, n_keys, answers, &n_done);
    write->n_applied += n_done;
    while (status == STATUS_NO_MEMORY && turning_make_room(write->access)) {
        uint8_t later[SHARED_SLICE_KEYS / 8];
        size_t n_later = 0;
        status = apply_digests(write, digests + n_done, n_keys - n_done, later, &n_later);
        bitmap_copy(answers, n_done, later, 0, n_later);
        n_done += n_later;
        write->n_applied += n_later;
    }
    return status;
}

/* Returns whether all is done. Whatever stands in the way is left for write_slice() to meet. */
static bool add_in_parallel(struct write *write, struct adder *adder)
{
    if (write->keys->n_keys - write->n_applied < PARALLEL_MIN_KEYS || write->deletes ||
        write->access->transaction || write->entry->hex_bytes != write->format.hex_bytes)
        return false;
    write->n_applied += parallel_add(adder, write->n_applied);
    return write->n_applied == write->keys->n_keys;
}

static enum status write_keys(struct write *write)
{
    write->format = entry_key_format(write->entry);
    enum status status = edit_allowed(write->entry);
    if (status == STATUS_OK)
        status = (write->deletes ? filter_check_deletes : filter_check_adds)(write->entry->kind);
    if (status == STATUS_OK)
        status = entry_check_keys(write->entry, write->keys, &write->format);
    if (status != STATUS_OK)
        return status;
    struct adder adder = {write->access, write->entry, write->keys, write->format,
                          .was_new = write->answers};
    do /* even an empty batch may fix the length of hex keys */
        status = add_in_parallel(write, &adder) ? STATUS_OK : write_slice(write);
    while (status == STATUS_OK && write->n_applied < write->keys->n_keys);
    parallel_add_end(&adder);
    free(write->shared_digests);
    return status;
}

enum status engine_add(struct access *access, struct entry *entry, const struct keys *keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied)
{
    struct write write = {access, entry, keys, .mode = mode, .answers = was_new};
    enum status status = write_keys(&write);
    *n_applied = write.n_applied;
    return status;
}

enum status engine_delete(struct access *access, struct entry *entry, const struct keys *keys,
                          uint8_t *removed, size_t *n_applied)
{
    struct write write = {access, entry, keys, .deletes = true, .answers = removed};
    enum status status = write_keys(&write);
    *n_applied = write.n_applied;
    return status;
}
