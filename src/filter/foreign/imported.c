/* imported.c: each key goes to the frozen layers as bytes, and to the filter's own as a digest. */
#include "filter/foreign/imported.h"

#include "base/bitmap.h"
#include "filter/change.h"
#include "filter/foreign/frozen.h"

size_t filter_n_frozen_layers(const struct filter *filter)
{
    return filter->more->frozen ? filter->more->frozen->n_layers : 0;
}

void imported_query(const struct filter *filter, const struct keys *keys, size_t first,
                    size_t n_keys, uint8_t *present)
{
    for (size_t at = 0; at < n_keys; at += FROZEN_RUN_KEYS) {
        size_t n_run = min_u64(n_keys - at, FROZEN_RUN_KEYS);
        uint64_t digests[FROZEN_RUN_KEYS];
        keys_digest(keys, filter->spec->key_format, first + at, n_run, digests);
        filter_query_layers(filter, digests, n_run, present + at / 8);
        frozen_query(filter->more->frozen, keys, first + at, n_run, present + at / 8);
    }
}

static uint64_t digest_of(const struct filter *filter, struct bytes key)
{
    uint64_t digest;
    keys_digest(&(struct keys){KEYS_TEXT, 1, .items = &key}, filter->spec->key_format, 0, 1,
                &digest);
    return digest;
}

uint64_t imported_count(const struct filter *filter, struct bytes key)
{
    if (filter->more->layout->count)
        return frozen_match(filter->more->frozen, key).n_slots +
               filter->more->layout->count(filter, digest_of(filter, key));
    uint8_t present;
    imported_query(filter, &(struct keys){KEYS_TEXT, 1, .items = &key}, 0, 1, &present);
    return present;
}

/* Takes at most FROZEN_RUN_KEYS, and moves *n_applied on. */
static enum status add_run(struct change *change, const struct keys *keys, size_t first,
                           size_t n_keys, bool adds_held, enum add_mode mode, uint8_t *was_new,
                           size_t *n_applied)
{
    const struct filter *filter = change->filter;
    uint64_t digests[FROZEN_RUN_KEYS];
    uint16_t origins[FROZEN_RUN_KEYS + 1] = {0};
    uint8_t held[FROZEN_RUN_KEYS / 8] = {0}, stored_anew[FROZEN_RUN_KEYS / 8] = {0};
    frozen_query(filter->more->frozen, keys, first, n_keys, held);
    keys_digest(keys, filter->spec->key_format, first, n_keys, digests);
    size_t n_wanted = 0, n_added = 0;
    for (size_t i = 0; i < n_keys; i++) {
        digests[n_wanted] = digests[i];
        origins[n_wanted] = (uint16_t)i;
        n_wanted += adds_held || !bitmap_get(held, i);
    }
    origins[n_wanted] = (uint16_t)n_keys;
    enum status status =
        filter->more->layout->add(change, digests, n_wanted, mode, stored_anew, &n_added);
    for (size_t i = 0; i < n_added; i++)
        bitmap_put(was_new, *n_applied + origins[i],
                   bitmap_get(stored_anew, i) && !bitmap_get(held, origins[i]));
    *n_applied += origins[n_added];
    return status;
}

enum status imported_add(struct filter *filter, const struct keys *keys, size_t first,
                         size_t n_keys, enum add_mode mode, uint8_t *was_new, size_t *n_applied,
                         struct buffer *effects)
{
    bool adds_held = filter->more->layout->counts_copies && mode == ADD_ALWAYS;
    enum status status = STATUS_OK;
    memset(was_new, 0, bitmap_bytes(n_keys));
    for (*n_applied = 0; status == STATUS_OK && *n_applied < n_keys;) {
        struct change change = {.filter = filter, .effects = effects};
        status = add_run(&change, keys, first + *n_applied,
                         min_u64(n_keys - *n_applied, FROZEN_RUN_KEYS), adds_held, mode, was_new,
                         n_applied);
        change_finish(&change);
    }
    return status;
}

static enum status delete_key(struct change *change, struct bytes key, uint8_t *removed)
{
    struct filter *filter = change->filter;
    struct frozen *frozen = filter->more->frozen;
    struct frozen_match match = frozen_match(frozen, key);
    uint64_t digest = digest_of(filter, key);
    if (match.n_slots == 0)
        return filter->more->layout->delete_keys(change, &digest, 1, removed, &(size_t){0});
    if (!match.slot || filter->more->layout->count(filter, digest) > 0)
        return STATUS_OK;

    enum status status = change_reserve(change, EFFECT_HEADER_BYTES + FROZEN_SLOT_BYTES);
    if (status != STATUS_OK)
        return status;
    *match.slot = 0;
    *removed = 1;
    frozen->n_keys -= frozen->n_keys > 0;
    filter->more->n_deletes++;
    change->filter_counts_changed = true;
    char *to = change_append(change, EFFECT_FROZEN_SLOTS, 0, FROZEN_SLOT_BYTES);
    if (to) {
        store_u64(to, (uint64_t)(match.slot - (uint8_t *)frozen->whole.table));
        store_u64(to + 8, frozen->n_keys);
    }
    return STATUS_OK;
}

enum status imported_delete(struct filter *filter, const struct keys *keys, size_t first,
                            size_t n_keys, uint8_t *removed, size_t *n_applied,
                            struct buffer *effects)
{
    struct change change = {.filter = filter, .effects = effects};
    enum status status = filter_check_deletes(filter->spec->kind);
    memset(removed, 0, bitmap_bytes(n_keys));
    for (*n_applied = 0; status == STATUS_OK && *n_applied < n_keys;) {
        uint8_t was_removed = 0;
        status = delete_key(&change, keys_item(keys, first + *n_applied), &was_removed);
        if (status == STATUS_OK)
            bitmap_put(removed, (*n_applied)++, was_removed);
    }
    change_finish(&change);
    return status;
}
