/* packed.c: checking, splitting and encoding a request with packed keys. */
#include "client/packed.h"

#include <locale.h>
#include <stdio.h>

#include "base/offsets.h"

static const char *const command_names[] = {
    [FILTERD_QUERY] = "FD.MEXISTS", [FILTERD_ADD] = "FD.MADD", [FILTERD_DELETE] = "FD.MDEL"};

static size_t width_of(const struct filterd_keys *keys)
{
    return keys->form == FILTERD_KEYS_DIGESTS ? sizeof(uint64_t) : keys->width_bytes;
}

/* Where key `i` starts in `data`. */
static size_t start_of(const struct filterd_keys *keys, size_t i)
{
    if (keys->form != FILTERD_KEYS_OFFSETS)
        return i * width_of(keys);
    return keys->offsets ? keys->offsets[i] : 0;
}

static enum status check_keys(const struct filterd_keys *keys)
{
    if ((unsigned)keys->form > FILTERD_KEYS_DIGESTS)
        return fail_with(STATUS_INVALID, "the client takes keys by width, offsets or digests");
    if (keys->form == FILTERD_KEYS_OFFSETS) {
        if (!keys->offsets && keys->n_keys > 0)
            return fail_with(STATUS_INVALID, "the keys have no offsets");
        size_t fall = offsets_find_fall((const char *)keys->offsets, keys->n_keys);
        if (fall < keys->n_keys)
            return fail_with(STATUS_INVALID, "key %zu ends before it starts", fall);
    } else if (width_of(keys) == 0 || keys->n_keys > PTRDIFF_MAX / width_of(keys)) {
        return fail_with(STATUS_INVALID, "there cannot be %zu keys of %zu bytes", keys->n_keys,
                         width_of(keys));
    }
    if (!keys->data && start_of(keys, keys->n_keys) > 0)
        return fail_with(STATUS_INVALID, "the keys have no data");
    return STATUS_OK;
}

enum status packed_check(const struct packed *request)
{
    if ((unsigned)request->operation >= COUNT_OF(command_names) ||
        (request->are_records && request->operation == FILTERD_DELETE))
        return fail_with(STATUS_INVALID, "there is no such operation");
    if (request->are_records && request->keys.form != FILTERD_KEYS_OFFSETS)
        return fail_with(STATUS_INVALID, "records need offsets");
    if (request->max_seen && !(*request->max_seen >= 0 && *request->max_seen <= 1))
        return fail_with(STATUS_INVALID, "max_seen is a share from 0 to 1");
    return check_keys(&request->keys);
}

struct packed packed_part(const struct packed *whole, size_t first, size_t room_bytes)
{
    const struct filterd_keys *keys = &whole->keys;
    size_t extra_bytes = (keys->form == FILTERD_KEYS_OFFSETS ? sizeof(uint32_t) : 0) +
                         (whole->receipts ? sizeof(uint64_t) : 0);
    size_t low = first < keys->n_keys, high = keys->n_keys - first;
    while (low < high) {
        size_t n_keys = high - (high - low) / 2;
        size_t size = start_of(keys, first + n_keys) - start_of(keys, first);
        if (size + n_keys * extra_bytes <= room_bytes)
            low = n_keys;
        else
            high = n_keys - 1;
    }
    struct packed part = *whole;
    part.keys.n_keys = low;
    if (first > 0 && keys->form == FILTERD_KEYS_OFFSETS)
        part.keys.offsets += first;
    else if (first > 0)
        part.keys.data = (const char *)keys->data + start_of(keys, first);
    if (part.receipts)
        part.receipts += first;
    return part;
}

/* On the wire, offsets start at 0. */
static void queue_offsets(struct channel *channel, const struct filterd_keys *keys)
{
    size_t size = (keys->n_keys + 1) * sizeof(uint32_t), first = start_of(keys, 0);
    if (first == 0 && keys->offsets) {
        channel_queue_argument(channel, (struct bytes){(const char *)keys->offsets, size});
        return;
    }
    struct resp_writer writer = channel_writer(channel);
    char *to = resp_bulk_space(&writer, size);
    for (size_t i = 0; to && i <= keys->n_keys; i++)
        store_u32(to + i * sizeof(uint32_t), (uint32_t)(start_of(keys, i) - first));
}

static void queue_pair(struct channel *channel, const char *name, struct bytes value)
{
    channel_queue_argument(channel, bytes_of(name));
    channel_queue_argument(channel, value);
}

static void queue_keys(struct channel *channel, const struct packed *request)
{
    const struct filterd_keys *keys = &request->keys;
    if (request->key_format)
        queue_pair(channel, "KEYS", bytes_of(request->key_format));
    if (keys->form == FILTERD_KEYS_WIDTH) {
        char width[24];
        snprintf(width, sizeof width, "%zu", keys->width_bytes);
        queue_pair(channel, "WIDTH", bytes_of(width));
    } else if (keys->form == FILTERD_KEYS_OFFSETS) {
        channel_queue_argument(channel, bytes_of(request->are_records ? "RECORDS" : "OFFSETS"));
        queue_offsets(channel, keys);
    } else {
        channel_queue_argument(channel, bytes_of("DIGESTS"));
    }
    size_t first = start_of(keys, 0), size = start_of(keys, keys->n_keys) - first;
    channel_queue_argument(channel,
                           (struct bytes){size ? (const char *)keys->data + first : "", size});
}

static void queue_condition(struct channel *channel, const struct packed *request, size_t n_groups)
{
    if (request->max_seen) {
        char share[32];
        /* The caller's locale may have a decimal comma. The C locale takes no allocation. */
        locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), earlier = uselocale(plain);
        snprintf(share, sizeof share, "%.17g", *request->max_seen);
        uselocale(earlier);
        freelocale(plain);
        queue_pair(channel, "MAXSEEN", bytes_of(share));
    }
    if (request->receipts)
        queue_pair(channel, "RECEIPTS",
                   (struct bytes){(const char *)request->receipts, n_groups * sizeof(uint64_t)});
}

void packed_queue(const struct packed *request, struct channel *channel)
{
    struct bytes groups = request->group_offsets;
    size_t n_pairs = (size_t)(groups.size > 0) + !!request->key_format + !!request->max_seen +
                     !!request->receipts;
    struct resp_writer writer = channel_writer(channel);
    resp_array(&writer, 2 + 2 * n_pairs + (request->keys.form == FILTERD_KEYS_DIGESTS ? 2 : 3));
    resp_bulk(&writer, bytes_of(command_names[request->operation]));
    resp_bulk(&writer, bytes_of(request->filter));
    if (groups.size > 0) {
        queue_pair(channel, "GROUPS", groups);
        queue_condition(channel, request, groups.size / sizeof(uint32_t) - 1);
    }
    queue_keys(channel, request);
    if (request->are_records)
        queue_condition(channel, request, request->keys.n_keys);
}
