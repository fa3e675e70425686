/* on_card.c: the public API's lookup of keys in card memory.
 *
 * While the card cannot answer, the host does, a slice at a time. The filter is not held between
 * slices, since the caller's stream may be stalled, and a clear would then stop everybody. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "engine/lookup/lookup.h"
#include "engine/turning.h"
#include "gpu/resident.h"
#include "library/handles.h"

enum { HOST_SLICE_KEYS = 1 << 20 }; /* enough for all cores */

/* FILTERD_BUSY leaves the keys to the host, which also refuses those that do not fit. */
static enum filterd_status try_card(struct filterd_filter *filter, const struct filterd_keys *keys,
                                    const struct resident *rest)
{
    struct keys own = {keys->form == FILTERD_KEYS_DIGESTS ? KEYS_DIGESTS : KEYS_WIDTH, rest->n_keys,
                       .width_bytes = sizeof(uint64_t)};
    struct lookup lookup;
    enum status status = handles_begin_lookup(filter);
    struct entry *entry = filter->entry;
    if (status == STATUS_OK)
        status = entry_gpu_filter(entry) && keys->width_bytes == sizeof(uint64_t) &&
                         lookup_prepare(entry, &own, &lookup) == STATUS_OK &&
                         turning_judge(entry, JOB_ANSWERED) == JOB_ANSWERED
                     ? resident_launch(rest, entry_gpu_filter(entry), lookup.input)
                     : STATUS_BUSY;
    return handles_end_use(filter, status);
}

/* Writes whole words. */
static void spread(const uint8_t *bits, size_t n_keys, uint8_t *bytes)
{
    const uint64_t ones = UINT64_MAX / 255, diagonal = UINT64_C(0x8040201008040201);
    for (size_t i = 0; i < bitmap_bytes(n_keys); i++)
        store_u64(bytes + 8 * i, ((bits[i] * ones & diagonal) + 127 * ones) >> 7 & ones);
}

/* `room` takes the slice's keys, and then its answers. */
static enum filterd_status ask_host(struct filterd_filter *filter, struct filterd_keys slice,
                                    struct resident *rest, uint8_t *room)
{
    size_t size_bytes = slice.n_keys * slice.width_bytes;
    uint8_t *bits = room + round_up(size_bytes, 8);
    slice.data = room;
    enum filterd_status status = public_status(resident_copy(rest, room, rest->keys, size_bytes));
    if (status != FILTERD_OK || (status = filterd_filter_query(filter, &slice, bits)) != FILTERD_OK)
        return status;
    spread(bits, slice.n_keys, room);
    status = public_status(resident_copy(rest, rest->present, room, slice.n_keys));
    rest->keys += size_bytes;
    rest->present += slice.n_keys;
    rest->n_keys -= slice.n_keys;
    return status;
}

static enum filterd_status answer(struct filterd_filter *filter, struct filterd_keys keys,
                                  struct resident *rest)
{
    enum filterd_status status = try_card(filter, &keys, rest);
    if (status != FILTERD_BUSY)
        return status;
    size_t max_keys = divide_up(HOST_SLICE_KEYS, divide_up(keys.width_bytes, sizeof(uint64_t)));
    max_keys = min_u64(max_keys, rest->n_keys);
    uint8_t *room = malloc(round_up(max_keys * keys.width_bytes, 8) + bitmap_bytes(max_keys));
    /* What keeps a patch from the card is often an earlier lookup on this very stream. */
    status = public_status(room ? resident_await(rest) : fail_no_memory());
    while (status == FILTERD_OK && rest->n_keys > 0 &&
           (status = try_card(filter, &keys, rest)) == FILTERD_BUSY) {
        keys.n_keys = min_u64(max_keys, rest->n_keys);
        status = ask_host(filter, keys, rest, room);
    }
    free(room);
    return status;
}

enum filterd_status filterd_filter_query_on_card(struct filterd_filter *filter,
                                                 const struct filterd_keys *keys, uint8_t *present,
                                                 void *stream)
{
    struct filterd_keys own = *keys;
    if (own.form == FILTERD_KEYS_DIGESTS)
        own.width_bytes = sizeof(uint64_t);
    else if (own.form != FILTERD_KEYS_WIDTH || own.width_bytes == 0 || own.width_bytes > UINT32_MAX)
        return public_status(
            fail_with(STATUS_INVALID, "keys in card memory must be digests, or of one width"));
    if (own.n_keys == 0)
        return filterd_filter_query(filter, &own, NULL);
    if (handles_are_inherited(filter->owner) && filter->owner->engine->gpu)
        return public_status(fail_with(STATUS_GPU, "CUDA does not work in a forked process"));

    struct resident rest = {own.data, present, own.n_keys, .stream = stream};
    enum filterd_status status = public_status(resident_begin(&rest));
    if (status == FILTERD_OK)
        status = answer(filter, own, &rest);
    resident_end(&rest);
    return status;
}
