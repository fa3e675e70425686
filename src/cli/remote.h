/* remote.h: the options of every subcommand that talks to a server, and connecting by them. */
#pragma once

#include <netdb.h>

#include "base/password_file.h"
#include "cli/filter_files.h"
#include "cli/subcommand.h"
#include "filterd/client.h"
#include "input/keyfile.h"

struct remote_settings {
    const char *server; /* NULL: the default port on this machine */
    const char *option; /* that gave it, if not --server */
    const char *password_file;
    double timeout_s;
    struct filterd_client_options client;
};

extern const struct option_spec remote_options[];

/* For several connections: the password's file may be a pipe, and so is read once. */
struct remote_target {
    struct filterd_client_options options; /* point into the other fields */
    char host[NI_MAXHOST];
    struct password password;
};

enum status remote_resolve(const struct remote_settings *settings, struct invocation *call,
                           struct remote_target *out);
enum status remote_open(const struct remote_settings *settings, struct invocation *call,
                        struct filterd_client **out);

/* From now on the server refuses batches for `name` unless its filter has this format. */
enum status remote_assume_keys(struct filterd_client *client, const char *name,
                               struct key_format format);

/* The keys themselves if the batch has them, and otherwise their digests. */
struct filterd_keys remote_keys(const struct key_batch *batch);

enum status facts_of_name(struct filterd_client *client, const char *name, struct facts *out);

/* Takes HOST, HOST:PORT, :PORT, [IPV6], [IPV6]:PORT, a bare IPv6 address or a socket's path. No
 * port gives 0. */
bool remote_split_address(const char *address, char host[NI_MAXHOST], uint16_t *port);
