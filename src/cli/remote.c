/* remote.c: from HOST:PORT and a password file to a client. */
#include "cli/remote.h"

#include <math.h>
#include <netdb.h>
#include <stdio.h>

#include "proto/unix_socket.h"

#define MAX_TIMEOUT_S 1e6

const struct option_spec remote_options[] = {
    {"server", 's', OPTION_TEXT(struct remote_settings, server), .value_name = "HOST:PORT",
     .help = "The server's address. The port defaults to 7379; write an IPv6 host as [::1]. With a "
             "slash, it is the path of a Unix socket."},
    {"password-file", 0, OPTION_PATH(struct remote_settings, password_file),
     .help = "A file that holds the server's password."},
    {"timeout", 0, OPTION_REAL(struct remote_settings, timeout_s), .value_name = "SECONDS",
     .default_value = "300", .help = "The longest wait for the connection, or for one reply."},
    {"tls", 0, OPTION_FLAG(struct remote_settings, client.tls),
     .help = "Use TLS and verify the server. Each of the options below implies this."},
    {"tls-ca", 0, OPTION_PATH(struct remote_settings, client.tls_ca_file),
     .default_help = "the system's authorities", .help = "The PEM authorities to trust."},
    {"tls-server-name", 0, OPTION_TEXT(struct remote_settings, client.tls_server_name),
     .value_name = "NAME", .default_help = "the host",
     .help = "The name that the server's certificate must hold."},
    {"tls-cert", 0, OPTION_PATH(struct remote_settings, client.tls_cert_file),
     .help = "A PEM client certificate."},
    {"tls-key", 0, OPTION_PATH(struct remote_settings, client.tls_key_file),
     .help = "The PEM private key of that certificate."},
    {0},
};

bool remote_split_address(const char *address, char host[NI_MAXHOST], uint16_t *port)
{
    const char *colon = unix_socket_is_path(address) ? NULL : strrchr(address, ':');
    bool has_port = colon && (address[0] == '[' ? colon[-1] == ']' : colon == strchr(address, ':'));
    struct bytes name = {address, has_port ? (size_t)(colon - address) : strlen(address)};
    if (name.size >= 2 && name.data[0] == '[' && name.data[name.size - 1] == ']')
        name = (struct bytes){name.data + 1, name.size - 2};
    uint64_t number = 0;
    if (has_port && (!text_to_u64(bytes_of(colon + 1), &number) || number - 1 >= UINT16_MAX))
        return false;
    *port = (uint16_t)number;
    return snprintf(host, NI_MAXHOST, "%.*s", (int)name.size, name.data) < NI_MAXHOST;
}

enum status remote_resolve(const struct remote_settings *settings, struct invocation *call,
                           struct remote_target *out)
{
    struct filterd_client_options options = settings->client;
    char *host = out->host;
    host[0] = '\0';
    if (settings->server && !remote_split_address(settings->server, host, &options.port))
        return fail_usage(call, "%s takes HOST:PORT with a port from 1 to 65535, not %s",
                          settings->option ? settings->option : "--server",
                          text_quote(bytes_of(settings->server)).text);
    options.host = host[0] ? host : NULL;
    options.port = options.port ? options.port : settings->client.port;
    if (settings->timeout_s < 0.001 || settings->timeout_s > MAX_TIMEOUT_S)
        return fail_usage(call, "--timeout takes 0.001 to %.0f seconds", MAX_TIMEOUT_S);
    options.timeout_ms = (uint32_t)(settings->timeout_s * 1000);

    if (settings->password_file) {
        enum status status = password_file_read(settings->password_file, &out->password);
        if (status != STATUS_OK)
            return status;
        options.password = out->password.text;
    }
    out->options = options;
    return STATUS_OK;
}

enum status remote_open(const struct remote_settings *settings, struct invocation *call,
                        struct filterd_client **out)
{
    struct remote_target target;
    enum status status = remote_resolve(settings, call, &target);
    return status == STATUS_OK ? (enum status)filterd_client_connect(&target.options, out) : status;
}

enum status remote_assume_keys(struct filterd_client *client, const char *name,
                               struct key_format format)
{
    return (enum status)filterd_client_assume_keys(client, name, key_format_name(format).text);
}

struct filterd_keys remote_keys(const struct key_batch *batch)
{
    const struct keys *keys = &batch->keys;
    return keys->offsets
               ? filterd_keys_offsets(keys->data, (const void *)keys->offsets, batch->n_keys)
               : filterd_keys_digests(batch->digests, batch->n_keys);
}

static uint64_t count_in(const struct filterd_reply *info, const char *name)
{
    const struct filterd_reply *field = filterd_reply_field(info, name);
    return field && field->type == FILTERD_REPLY_INTEGER ? (uint64_t)field->integer : 0;
}

static double rate_in(const struct filterd_reply *info, const char *name)
{
    const struct filterd_reply *field = filterd_reply_field(info, name);
    double rate;
    return field && field->text && text_to_double(bytes_of(field->text), &rate) ? rate : 1;
}

enum status facts_of_name(struct filterd_client *client, const char *name, struct facts *out)
{
    const char *args[] = {"FD.INFO", name};
    const struct filterd_reply *info;
    enum status status =
        (enum status)filterd_client_command(client, COUNT_OF(args), args, NULL, &info);
    if (status != STATUS_OK)
        return status;
    *out = (struct facts){.n_keys = count_in(info, "estimated_keys"),
                          .asked_rate = rate_in(info, "error_rate"),
                          .estimated_rate = rate_in(info, "estimated_error_rate"),
                          .fill = rate_in(info, "fill"),
                          .window_s = count_in(info, "window_seconds"),
                          .no_renew = count_in(info, "window_norenew") != 0,
                          .is_imported = count_in(info, "frozen_layers") != 0};
    out->error_rate = fmax(out->asked_rate, out->estimated_rate);
    const struct filterd_reply *type = filterd_reply_field(info, "key_type");
    if (!type || type->type != FILTERD_REPLY_STRING ||
        !key_type_from_name((struct bytes){type->text, type->size}, &out->format))
        return fail_with(STATUS_UNSUPPORTED, "the server names no key type that filterd knows");
    if (out->format.type == KEY_HEX)
        out->format.hex_bytes = (uint32_t)count_in(info, "key_bytes");
    return STATUS_OK;
}
