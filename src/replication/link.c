/* link.c: the replica's side of the messages. */
#include "replication/link.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "client/client.h"
#include "store/piece.h"
#include "store/preamble.h"

enum { CONNECT_MS = 1000, FILE_TIMEOUT_MS = 60000 };

enum status link_open(struct link *link, uint32_t timeout_ms)
{
    struct replication *self = link->self;
    struct filterd_client_options options = self->options.access;
    options.host = link->address.host;
    options.port = link->address.port;
    options.timeout_ms = self->options.is_async ? 3 * CONNECT_MS : CONNECT_MS; /* it may be far */
    options.max_reply_bytes = 2 * PIECE_MAX_PAYLOAD_BYTES;
    enum status status = (enum status)filterd_client_connect(&options, &link->client);
    if (status != STATUS_OK)
        return status;
    link->client->timeout_ns = timeout_ms * MS_NS;

    pthread_mutex_lock(&self->mutex);
    int *place = self->links;
    while (*place >= 0)
        place++;
    if (self->turn != link->turn)
        status = fail_turn_over();
    else if ((*place = fcntl(link->client->channel.fd, F_DUPFD_CLOEXEC, 0)) < 0)
        status = fail_errno("cannot keep a socket"); /* the client may close its own at any time */
    else
        link->place = place;
    pthread_mutex_unlock(&self->mutex);
    return status;
}

void link_close(struct link *link)
{
    pthread_mutex_lock(&link->self->mutex);
    if (link->place) {
        close(*link->place);
        *link->place = -1;
    }
    pthread_mutex_unlock(&link->self->mutex);
    filterd_client_close(link->client);
    *link = link_beside(link);
}

static enum status receive(struct link *link, const struct filterd_reply **reply)
{
    enum status status = client_receive(link->client, reply);
    if (status == STATUS_OK && (status = client_reply_status(*reply)) != STATUS_OK &&
        strncmp(status_message(), "TRYAGAIN ", strlen("TRYAGAIN ")) == 0)
        return STATUS_BUSY;
    return status;
}

static enum status as_bytes(const struct filterd_reply *reply, struct bytes *out)
{
    *out = (struct bytes){reply->text, reply->size};
    return reply->type == FILTERD_REPLY_STRING ? STATUS_OK : fail_bad_message();
}

static enum status receive_bytes(struct link *link, struct bytes *out)
{
    const struct filterd_reply *reply;
    enum status status = receive(link, &reply);
    return status == STATUS_OK ? as_bytes(reply, out) : status;
}

enum status link_call(struct link *link, const char *command, struct bytes message, void *reply,
                      size_t size)
{
    struct bytes bytes;
    enum status status =
        (enum status)filterd_client_send(link->client, 2, (const char *[]){command, message.data},
                                         (size_t[]){strlen(command), message.size});
    if (status == STATUS_OK)
        status = receive_bytes(link, &bytes);
    return status == STATUS_OK ? message_read(bytes, reply, size) : status;
}

static enum status send_numbers(struct link *link, const char *command, const uint64_t *numbers,
                                size_t n_numbers)
{
    char texts[3][24];
    const char *args[] = {command, texts[0], texts[1], texts[2]};
    for (size_t i = 0; i < n_numbers; i++)
        snprintf(texts[i], sizeof texts[i], "%" PRIu64, numbers[i]);
    return (enum status)filterd_client_send(link->client, 1 + n_numbers, args, NULL);
}

enum status link_ask_for_log(struct link *link, uint64_t position)
{
    return send_numbers(link, "FD.LOG", (uint64_t[]){link->token, position}, 2);
}

enum status link_take_log(struct link *link, struct buffer *out, bool *is_cut)
{
    const struct filterd_reply *reply;
    struct bytes bytes;
    enum status status = receive(link, &reply);
    if (status != STATUS_OK)
        return status;
    if (reply->type != FILTERD_REPLY_ARRAY || reply->size != 2 ||
        as_bytes(&reply->items[1], &bytes) != STATUS_OK)
        return fail_bad_message();
    if (bytes.size > 0)
        *is_cut = reply->items[0].integer != 0;
    buffer_append(out, bytes.data, bytes.size);
    return out->failed ? STATUS_NO_MEMORY : STATUS_OK;
}

static enum status fetch_pieces(struct link *link, struct adopt_body file,
                                struct filter_memory memory, struct filter **out)
{
    struct piece_plan plan;
    struct piece piece = {.next_place = PLACE_DESCRIPTION};
    uint64_t sum = 0, offset = PREAMBLE_BYTES;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && piece.next_place != PLACE_NONE) {
        uint64_t place = piece.next_place;
        struct bytes bytes;
        status =
            send_numbers(link, "FD.FILE", (uint64_t[]){link->token, file.file_number, offset}, 3);
        if (status == STATUS_OK)
            status = receive_bytes(link, &bytes);
        if (status == STATUS_OK)
            status = piece_parse(bytes, &piece);
        if (status == STATUS_OK && *out)
            status = piece_load(&piece, &plan, place, *out);
        else if (status == STATUS_OK &&
                 (status = piece_new_filter(&piece, memory, out)) == STATUS_OK)
            piece_plan(*out, &plan);
        sum += piece.checksum;
        offset += piece.whole.size;
    }
    if (status == STATUS_OK && sum != file.checksum)
        return fail_with(STATUS_LOST, "a filter's file is not the one that the log names");
    return status;
}

enum status link_fetch_filter(void *context, struct adopt_body file, struct filter_memory memory,
                              struct filter **out)
{
    struct link link = link_beside(context);
    *out = NULL;
    enum status status = link_open(&link, FILE_TIMEOUT_MS);
    if (status == STATUS_OK)
        status = fetch_pieces(&link, file, memory, out);
    link_close(&link);
    if (status != STATUS_OK)
        filter_free(*out);
    return status;
}
