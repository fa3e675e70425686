/* batch.c: packed lookups, adds and deletes. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/text.h"
#include "client/client.h"

enum {
    HEADER_BYTES = 256,        /* ample for a request's words but for the name and the keys */
    MAX_LOOKUPS_IN_FLIGHT = 4, /* enough to hide the round trip */
};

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
        return fail_with(STATUS_INVALID, "the keys have no known form");
    if (keys->form == FILTERD_KEYS_OFFSETS) {
        if (!keys->offsets && keys->n_keys > 0)
            return fail_with(STATUS_INVALID, "the keys have no offsets");
        for (size_t i = 0; i < keys->n_keys; i++)
            if (keys->offsets[i] > keys->offsets[i + 1])
                return fail_with(STATUS_INVALID, "key %zu ends before it starts", i);
    } else if (width_of(keys) == 0 || keys->n_keys > PTRDIFF_MAX / width_of(keys)) {
        return fail_with(STATUS_INVALID, "there cannot be %zu keys of %zu bytes", keys->n_keys,
                         width_of(keys));
    }
    if (!keys->data && start_of(keys, keys->n_keys) > 0)
        return fail_with(STATUS_INVALID, "the keys have no data");
    return STATUS_OK;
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

void client_queue_packed(struct channel *channel, enum filterd_operation operation,
                         const char *filter, struct bytes group_offsets, const char *key_format,
                         const struct filterd_keys *keys)
{
    static const char *const form_names[] = {[FILTERD_KEYS_WIDTH] = "WIDTH",
                                             [FILTERD_KEYS_OFFSETS] = "OFFSETS",
                                             [FILTERD_KEYS_DIGESTS] = "DIGESTS"};
    struct resp_writer writer = channel_writer(channel);
    resp_array(&writer, 2 + (group_offsets.size ? 2 : 0) + (key_format ? 2 : 0) +
                            (keys->form == FILTERD_KEYS_DIGESTS ? 2 : 3));
    resp_bulk(&writer, bytes_of(command_names[operation]));
    resp_bulk(&writer, bytes_of(filter));
    if (group_offsets.size) {
        resp_bulk(&writer, bytes_of("GROUPS"));
        channel_queue_argument(channel, group_offsets);
    }
    if (key_format) {
        resp_bulk(&writer, bytes_of("KEYS"));
        resp_bulk(&writer, bytes_of(key_format));
    }
    resp_bulk(&writer, bytes_of(form_names[keys->form]));
    if (keys->form == FILTERD_KEYS_WIDTH) {
        char width[24];
        snprintf(width, sizeof width, "%zu", keys->width_bytes);
        channel_queue_argument(channel, bytes_of(width));
    } else if (keys->form == FILTERD_KEYS_OFFSETS) {
        queue_offsets(channel, keys);
    }
    size_t first = start_of(keys, 0), size = start_of(keys, keys->n_keys) - first;
    channel_queue_argument(channel,
                           (struct bytes){size ? (const char *)keys->data + first : "", size});
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static enum status send_checked(struct filterd_client *client, enum filterd_operation operation,
                                const char *filter, const struct filterd_keys *keys)
{
    char *const *assumed = tfind(filter, &client->assumptions, compare_names);
    const char *key_format = assumed ? *assumed + strlen(*assumed) + 1 : NULL;
    client_queue_packed(&client->channel, operation, filter, (struct bytes){0}, key_format, keys);
    return client_send_queued(client);
}

/* As in "FULL applied 12 of 100 keys: ...", or 0 if the error names no count. */
static uint64_t read_n_applied(const struct filterd_reply *error)
{
    static const char word[] = " applied ";
    const char *after_code = error->text + strcspn(error->text, " ");
    if (strncmp(after_code, word, strlen(word)) != 0)
        return 0;
    const char *digits = after_code + strlen(word);
    uint64_t n_applied;
    return text_to_u64((struct bytes){digits, strcspn(digits, " ")}, &n_applied) ? n_applied : 0;
}

/* Puts the answers from `first_bit` on, unless `bitmap` is NULL, and counts the keys done. */
static enum status receive_part(struct filterd_client *client, size_t n_keys, uint8_t *bitmap,
                                size_t first_bit, size_t *n_done)
{
    const struct filterd_reply *reply;
    enum status status = client_receive(client, &reply);
    if (status != STATUS_OK)
        return status;
    if (reply->type == FILTERD_REPLY_ERROR) {
        *n_done += min_u64(read_n_applied(reply), n_keys);
        return client_reply_status(reply);
    }
    /* A bulk string follows its length's line end, which a status such as +QUEUED does not. */
    if (reply->type != FILTERD_REPLY_STRING || reply->text[-1] != '\n' ||
        reply->size != bitmap_bytes(n_keys))
        return client_kill(
            client, fail_with(STATUS_DAMAGED, "the reply is not a bitmap for %zu keys", n_keys));
    if (bitmap && n_keys > 0) {
        size_t last_byte = (first_bit + n_keys - 1) / 8;
        if (8 * last_byte >= first_bit)
            bitmap[last_byte] = 0; /* its spare bits */
        bitmap_copy(bitmap, first_bit, (const uint8_t *)reply->text, 0, n_keys);
    }
    *n_done += n_keys;
    return STATUS_OK;
}

/* The keys from `first` on that fit in `room_bytes`, and at least one if any is left. */
static struct filterd_keys part_at(const struct filterd_keys *keys, size_t first, size_t room_bytes)
{
    size_t offset_bytes = keys->form == FILTERD_KEYS_OFFSETS ? sizeof(uint32_t) : 0;
    size_t low = first < keys->n_keys, high = keys->n_keys - first;
    while (low < high) {
        size_t n_keys = high - (high - low) / 2;
        size_t size = start_of(keys, first + n_keys) - start_of(keys, first);
        if (size + n_keys * offset_bytes <= room_bytes)
            low = n_keys;
        else
            high = n_keys - 1;
    }
    struct filterd_keys part = *keys;
    part.n_keys = low;
    if (first > 0 && keys->form == FILTERD_KEYS_OFFSETS)
        part.offsets += first;
    else if (first > 0)
        part.data = (const char *)keys->data + start_of(keys, first);
    return part;
}

/* Takes the replies that follow a refusal, so that the next call finds the connection idle. */
static void discard_outstanding(struct filterd_client *client)
{
    char message[STATUS_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", status_message());
    const struct filterd_reply *reply;
    while (client->n_outstanding > 0 && client_receive(client, &reply) == STATUS_OK)
        continue;
    status_describe("%s", message);
}

/* A write's part is sent only once the one before has succeeded, so that the keys applied are
 * always the first ones. An empty batch is sent too: a missing filter is still an error. */
static enum status run_batch(struct filterd_client *client, enum filterd_operation operation,
                             const char *filter, const struct filterd_keys *keys, uint8_t *bitmap,
                             size_t *n_done)
{
    *n_done = 0;
    enum status status = client_check(client, true);
    if (status == STATUS_OK)
        status = check_keys(keys);
    if (status != STATUS_OK)
        return status;

    size_t room_bytes =
        client->split_bytes - min_u64(HEADER_BYTES + strlen(filter), client->split_bytes);
    uint64_t max_in_flight = operation == FILTERD_QUERY ? MAX_LOOKUPS_IN_FLIGHT : 1;
    size_t n_sent = 0;
    /* A write that timed out could still be applied, with whatever its pages hold by then. */
    client->channel.may_lend = client->lends_keys && operation == FILTERD_QUERY;
    do {
        if (client->n_outstanding == 0 ||
            (client->n_outstanding < max_in_flight && n_sent < keys->n_keys)) {
            struct filterd_keys part = part_at(keys, n_sent, room_bytes);
            status = send_checked(client, operation, filter, &part);
            n_sent += part.n_keys;
        } else {
            size_t n_keys = part_at(keys, *n_done, room_bytes).n_keys;
            status = receive_part(client, n_keys, bitmap, *n_done, n_done);
        }
    } while (status == STATUS_OK && (client->n_outstanding > 0 || n_sent < keys->n_keys));
    client->channel.may_lend = false;
    if (status != STATUS_OK)
        discard_outstanding(client);
    return status;
}

enum filterd_status filterd_client_assume_keys(struct filterd_client *client, const char *filter,
                                               const char *key_format)
{
    char **place = tfind(filter, &client->assumptions, compare_names);
    char *old = place ? *place : NULL, *item;
    if (!key_format) {
        tdelete(filter, &client->assumptions, compare_names);
    } else if (asprintf(&item, "%s%c%s", filter, '\0', key_format) < 0) {
        return (enum filterd_status)fail_no_memory();
    } else if (place) {
        *place = item;
    } else if (!tsearch(item, &client->assumptions, compare_names)) {
        free(item);
        return (enum filterd_status)fail_no_memory();
    }
    free(old);
    return FILTERD_OK;
}

enum filterd_status filterd_client_query(struct filterd_client *client, const char *filter,
                                         const struct filterd_keys *keys, uint8_t *present)
{
    return (enum filterd_status)run_batch(client, FILTERD_QUERY, filter, keys, present,
                                          &(size_t){0});
}

enum filterd_status filterd_client_add(struct filterd_client *client, const char *filter,
                                       const struct filterd_keys *keys, uint8_t *was_new,
                                       size_t *n_applied)
{
    return (enum filterd_status)run_batch(client, FILTERD_ADD, filter, keys, was_new,
                                          n_applied ? n_applied : &(size_t){0});
}

enum filterd_status filterd_client_delete(struct filterd_client *client, const char *filter,
                                          const struct filterd_keys *keys, uint8_t *removed,
                                          size_t *n_applied)
{
    return (enum filterd_status)run_batch(client, FILTERD_DELETE, filter, keys, removed,
                                          n_applied ? n_applied : &(size_t){0});
}

enum filterd_status filterd_client_send_keys(struct filterd_client *client,
                                             enum filterd_operation operation, const char *filter,
                                             const struct filterd_keys *keys)
{
    enum status status = (unsigned)operation < COUNT_OF(command_names)
                             ? client_check(client, false)
                             : fail_with(STATUS_INVALID, "there is no such operation");
    if (status == STATUS_OK)
        status = check_keys(keys);
    if (status == STATUS_OK)
        status = send_checked(client, operation, filter, keys);
    return (enum filterd_status)status;
}

enum filterd_status filterd_client_receive_bits(struct filterd_client *client, size_t n_keys,
                                                uint8_t *bitmap)
{
    return (enum filterd_status)receive_part(client, n_keys, bitmap, 0, &(size_t){0});
}
