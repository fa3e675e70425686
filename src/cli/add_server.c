/* add_server.c: adding to a server's filter.
 *
 * One request is out at a time, so that the keys added are always the input's first ones. */
#include <inttypes.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "cli/add.h"
#include "cli/digest_set.h"
#include "cli/line_output.h"

/* A request is how far the adds run ahead of the output. Each waits for the server's disk, so they
 * double for as long as the output keeps up. */
enum { MIN_REQUEST_KEYS = 1024, MAX_REQUEST_KEYS = 65536 };
#define SLOW_OUTPUT_NS UINT64_C(100000000)

struct add_server {
    struct adding *adding;
    const char *name;
    struct filterd_client *client;
    size_t request_keys;
    uint8_t present_before[MAX_REQUEST_KEYS / 8];
};

static enum status fail_from(const struct key_batch *batch, size_t key, enum status status)
{
    return fail_with(status, "%s: line %" PRIu64 " and those after it were not added: %s",
                     batch->file_name, key_batch_line_number(batch, key), status_message());
}

/* A refusal says how many keys were applied. After any other failure that is unknown. */
static bool is_refusal(enum status status)
{
    return status == STATUS_FULL || status == STATUS_NO_MEMORY || status == STATUS_READ_ONLY ||
           status == STATUS_NOT_FOUND || status == STATUS_DENIED || status == STATUS_WRONG_KEYS ||
           status == STATUS_WRONG_KIND;
}

static enum status send_keys(struct add_server *server, const struct key_batch *batch,
                             size_t *n_applied)
{
    struct filterd_keys keys = remote_keys(batch);
    enum status status = (enum status)filterd_client_add(server->client, server->name, &keys,
                                                         batch->answers, n_applied);
    if (status == STATUS_OK)
        server->adding->n_new += bitmap_count(batch->answers, 0, batch->n_keys);
    return status;
}

static enum status add_silently(struct add_server *server, const struct key_batch *batch)
{
    size_t n_applied;
    enum status status = send_keys(server, batch, &n_applied);
    if (status == STATUS_OK)
        return STATUS_OK;
    if (is_refusal(status))
        return fail_from(batch, n_applied, status);
    return fail_with(status,
                     "%s: lines %" PRIu64 " to %" PRIu64
                     " may have been added, and those after them were not: %s",
                     batch->file_name, key_batch_line_number(batch, 0),
                     key_batch_line_number(batch, batch->n_keys - 1), status_message());
}

/* A refusal does not say which of the keys applied were new. Unless they are printed now, nobody
 * ever will, so the lookup made before the add stands in for the answers. */
static enum status print_applied(struct add_server *server, struct key_batch part, size_t n_applied)
{
    struct digest_set printed = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < n_applied; i++) {
        uint64_t digest = part.digests[i];
        size_t n_new = !bitmap_get(server->present_before, i);
        status = digest_set_keep_new(&printed, &digest, &n_new);
        bitmap_put(part.answers, i, n_new > 0);
    }
    digest_set_free(&printed);
    part.n_keys = n_applied;
    return status == STATUS_OK ? unprinted_print(server->adding->unprinted, &part)
                               : unprinted_blame(server->adding->unprinted, status);
}

static enum status print_and_pace(struct add_server *server, const struct key_batch *part)
{
    uint64_t start_ns = clock_monotonic_ns();
    enum status status = unprinted_print(server->adding->unprinted, part);
    if (clock_monotonic_ns() - start_ns > SLOW_OUTPUT_NS)
        server->request_keys = MIN_REQUEST_KEYS;
    else if (part->n_keys == server->request_keys)
        server->request_keys = min_u64(2 * server->request_keys, MAX_REQUEST_KEYS);
    return status;
}

static enum status add_and_print(struct add_server *server, const struct key_batch *part)
{
    enum status status = unprinted_expect(server->adding->unprinted, part);
    if (status != STATUS_OK)
        return fail_from(part, 0, status);

    size_t n_applied = 0;
    struct filterd_keys keys = remote_keys(part);
    status = (enum status)filterd_client_query(server->client, server->name, &keys,
                                               server->present_before);
    if (status == STATUS_OK)
        status = send_keys(server, part, &n_applied);
    if (status == STATUS_OK) {
        status = print_and_pace(server, part);
    } else if (is_refusal(status)) {
        enum status print_status = print_applied(server, *part, n_applied);
        status = print_status == STATUS_OK ? fail_from(part, n_applied, status) : print_status;
    } else {
        status = unprinted_blame(server->adding->unprinted, status);
    }
    return unprinted_settle(server->adding->unprinted, status);
}

static enum status put(void *context, const struct key_batch *batch)
{
    struct add_server *server = context;
    enum status status = server->adding->unprinted ? line_output_header(batch) : STATUS_OK;
    if (status == STATUS_OK)
        status = remote_assume_keys(server->client, server->name,
                                    keyfile_totals(server->adding->keyfile)->format);
    if (status != STATUS_OK)
        return fail_from(batch, 0, status);
    if (!server->adding->unprinted)
        return batch->n_keys > 0 ? add_silently(server, batch) : STATUS_OK;

    for (size_t first = 0; status == STATUS_OK && first < batch->n_keys;) {
        struct key_batch part = *batch;
        part.header.size = 0;
        part.n_keys = min_u64(server->request_keys, batch->n_keys - first);
        part.digests += first;
        part.lines += first;
        if (part.keys.offsets)
            part.keys.offsets += first * sizeof(uint32_t);
        part.answers += first / 8;
        status = add_and_print(server, &part);
        first += part.n_keys;
    }
    return status;
}

enum status add_to_server(struct adding *adding, const struct remote_settings *remote,
                          const char *name)
{
    struct add_server server = {.adding = adding, .name = name, .request_keys = MIN_REQUEST_KEYS};
    struct facts facts;
    enum status status = remote_open(remote, adding->call, &server.client);
    if (status == STATUS_OK)
        status = facts_of_name(server.client, name, &facts);
    if (status == STATUS_NOT_FOUND && server.client)
        status = fail_with(status, "%s: create it with FD.RESERVE, or push one", status_message());
    if (status == STATUS_OK)
        status = adding_open(adding, &facts);
    if (status == STATUS_OK)
        status = key_files_read(adding->keyfile, adding->verb, put, &server);
    filterd_client_close(server.client);
    return status;
}
