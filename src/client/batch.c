/* batch.c: lookups, adds and deletes of packed keys and records, and their replies. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/text.h"
#include "client/client.h"
#include "client/packed.h"

enum {
    HEADER_BYTES = 256,        /* ample for a request's words but for the name and the keys */
    MAX_LOOKUPS_IN_FLIGHT = 4, /* enough to hide the round trip */
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static enum status send_checked(struct filterd_client *client, struct packed request)
{
    char *const *assumed = tfind(request.filter, &client->assumptions, compare_names);
    request.key_format = assumed ? *assumed + strlen(*assumed) + 1 : NULL;
    packed_queue(&request, &client->channel);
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

/* A bulk string follows its length's line end, which a status such as +QUEUED does not. */
static bool is_bulk(const struct filterd_reply *reply, size_t size)
{
    return reply->type == FILTERD_REPLY_STRING && reply->text[-1] == '\n' && reply->size == size;
}

/* Where a batch's answers go. Either pointer may be NULL. */
struct answers {
    uint8_t *bitmap;
    uint32_t *counts;
    size_t n_done; /* keys or records */
};

static bool take_bits(const struct filterd_reply *reply, size_t n_keys, struct answers answers)
{
    if (!is_bulk(reply, bitmap_bytes(n_keys)))
        return false;
    if (answers.bitmap && n_keys > 0) {
        size_t last_byte = (answers.n_done + n_keys - 1) / 8;
        if (8 * last_byte >= answers.n_done)
            answers.bitmap[last_byte] = 0; /* its spare bits */
        bitmap_copy(answers.bitmap, answers.n_done, (const uint8_t *)reply->text, 0, n_keys);
    }
    return true;
}

static bool take_counts(const struct filterd_reply *reply, size_t n_records, struct answers answers)
{
    if (!is_bulk(reply, n_records * 2 * sizeof *answers.counts))
        return false;
    if (answers.counts)
        memcpy(answers.counts + 2 * answers.n_done, reply->text, reply->size);
    return true;
}

static bool take_answers(const struct filterd_reply *reply, const struct packed *part,
                         struct answers answers)
{
    size_t n = part->keys.n_keys;
    if (!part->are_records)
        return take_bits(reply, n, answers);
    if (part->operation == FILTERD_QUERY)
        return take_counts(reply, n, answers);
    return reply->type == FILTERD_REPLY_ARRAY && reply->size == 2 &&
           take_bits(&reply->items[0], n, answers) && take_counts(&reply->items[1], n, answers);
}

static enum status receive_part(struct filterd_client *client, struct packed part,
                                struct answers *answers)
{
    const struct filterd_reply *reply;
    size_t n_keys = part.keys.n_keys;
    enum status status = client_receive(client, &reply);
    if (status != STATUS_OK)
        return status;
    if (reply->type == FILTERD_REPLY_ERROR) {
        answers->n_done += min_u64(read_n_applied(reply), n_keys);
        return client_reply_status(reply);
    }
    if (!take_answers(reply, &part, *answers))
        return client_kill(client, fail_with(STATUS_DAMAGED, "the reply is not %s for %zu %s",
                                             part.are_records ? "the counts" : "a bitmap", n_keys,
                                             part.are_records ? "records" : "keys"));
    answers->n_done += n_keys;
    return STATUS_OK;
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
static enum status run_parts(struct filterd_client *client, const struct packed *batch,
                             struct answers *answers)
{
    enum status status;
    size_t room_bytes =
        client->split_bytes - min_u64(HEADER_BYTES + strlen(batch->filter), client->split_bytes);
    uint64_t max_in_flight = batch->operation == FILTERD_QUERY ? MAX_LOOKUPS_IN_FLIGHT : 1;
    size_t n_sent = 0, n_keys = batch->keys.n_keys;
    /* A write that timed out could still be applied, with whatever its pages hold by then. */
    client->channel.may_lend = client->lends_keys && batch->operation == FILTERD_QUERY;
    do {
        if (client->n_outstanding == 0 ||
            (client->n_outstanding < max_in_flight && n_sent < n_keys)) {
            struct packed part = packed_part(batch, n_sent, room_bytes);
            status = send_checked(client, part);
            n_sent += part.keys.n_keys;
        } else {
            status = receive_part(client, packed_part(batch, answers->n_done, room_bytes), answers);
        }
    } while (status == STATUS_OK && (client->n_outstanding > 0 || n_sent < n_keys));
    client->channel.may_lend = false;
    if (status != STATUS_OK)
        discard_outstanding(client);
    return status;
}

static enum filterd_status run_batch(struct filterd_client *client, struct packed batch,
                                     struct answers answers, size_t *n_applied)
{
    enum status status = client_check(client, true);
    if (status == STATUS_OK)
        status = packed_check(&batch);
    if (status == STATUS_OK)
        status = run_parts(client, &batch, &answers);
    if (n_applied)
        *n_applied = answers.n_done;
    return (enum filterd_status)status;
}

static enum filterd_status send_whole(struct filterd_client *client, struct packed request)
{
    enum status status = client_check(client, false);
    if (status == STATUS_OK)
        status = packed_check(&request);
    return (enum filterd_status)(status == STATUS_OK ? send_checked(client, request) : status);
}

static struct packed of_records(enum filterd_operation operation, const char *filter,
                                const struct filterd_keys *records, const double *max_seen,
                                const uint64_t *receipts)
{
    bool adds = operation == FILTERD_ADD;
    return (struct packed){operation,
                           filter,
                           .keys = *records,
                           .are_records = true,
                           .max_seen = adds ? max_seen : NULL,
                           .receipts = adds ? receipts : NULL};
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
    return run_batch(client, (struct packed){FILTERD_QUERY, filter, .keys = *keys},
                     (struct answers){.bitmap = present}, NULL);
}

enum filterd_status filterd_client_add(struct filterd_client *client, const char *filter,
                                       const struct filterd_keys *keys, uint8_t *was_new,
                                       size_t *n_applied)
{
    return run_batch(client, (struct packed){FILTERD_ADD, filter, .keys = *keys},
                     (struct answers){.bitmap = was_new}, n_applied);
}

enum filterd_status filterd_client_delete(struct filterd_client *client, const char *filter,
                                          const struct filterd_keys *keys, uint8_t *removed,
                                          size_t *n_applied)
{
    return run_batch(client, (struct packed){FILTERD_DELETE, filter, .keys = *keys},
                     (struct answers){.bitmap = removed}, n_applied);
}

enum filterd_status filterd_client_query_records(struct filterd_client *client, const char *filter,
                                                 const struct filterd_keys *records,
                                                 uint32_t *counts)
{
    return run_batch(client, of_records(FILTERD_QUERY, filter, records, NULL, NULL),
                     (struct answers){.counts = counts}, NULL);
}

enum filterd_status filterd_client_add_records(struct filterd_client *client, const char *filter,
                                               const struct filterd_keys *records, double max_seen,
                                               const uint64_t *receipts, uint8_t *added,
                                               uint32_t *counts, size_t *n_applied)
{
    return run_batch(client, of_records(FILTERD_ADD, filter, records, &max_seen, receipts),
                     (struct answers){.bitmap = added, .counts = counts}, n_applied);
}

enum filterd_status filterd_client_send_keys(struct filterd_client *client,
                                             enum filterd_operation operation, const char *filter,
                                             const struct filterd_keys *keys)
{
    return send_whole(client, (struct packed){operation, filter, .keys = *keys});
}

enum filterd_status filterd_client_receive_bits(struct filterd_client *client, size_t n_keys,
                                                uint8_t *bitmap)
{
    return (enum filterd_status)receive_part(client, (struct packed){.keys.n_keys = n_keys},
                                             &(struct answers){.bitmap = bitmap});
}

enum filterd_status filterd_client_send_records(struct filterd_client *client,
                                                enum filterd_operation operation,
                                                const char *filter,
                                                const struct filterd_keys *records, double max_seen,
                                                const uint64_t *receipts)
{
    return send_whole(client, of_records(operation, filter, records, &max_seen, receipts));
}

enum filterd_status filterd_client_receive_records(struct filterd_client *client,
                                                   enum filterd_operation operation,
                                                   size_t n_records, uint8_t *added,
                                                   uint32_t *counts)
{
    struct packed request = {operation, .keys.n_keys = n_records, .are_records = true};
    return (enum filterd_status)receive_part(client, request,
                                             &(struct answers){.bitmap = added, .counts = counts});
}
