/* transport.c: recv and send, or OpenSSL's. */
#include "server/transport.h"

#include <errno.h>
#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/tls_error.h"
#include "proto/unix_socket.h"

static enum status fail_tls(const char *what, const char *path)
{
    return fail_with(STATUS_INVALID, "cannot use %s as %s: %s", path, what, tls_error_take());
}

static enum status load_certificates(SSL_CTX *context, const struct server_options *options)
{
    /* An empty passphrase makes a locked key an error in place of a prompt. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_certificate_chain_file(context, options->tls_cert_file) != 1)
        return fail_tls("--tls-cert", options->tls_cert_file);
    if (SSL_CTX_use_PrivateKey_file(context, options->tls_key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return fail_tls("--tls-key", options->tls_key_file);
    if (!options->tls_client_ca_file)
        return STATUS_OK;
    if (SSL_CTX_load_verify_file(context, options->tls_client_ca_file) != 1)
        return fail_tls("--tls-client-ca", options->tls_client_ca_file);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return STATUS_OK;
}

enum status transport_tls_context(const struct server_options *options, SSL_CTX **out)
{
    *out = NULL;
    if (!options->tls_cert_file && !options->tls_key_file && !options->tls_client_ca_file)
        return STATUS_OK;
    if (!options->tls_cert_file || !options->tls_key_file)
        return fail_with(STATUS_INVALID, "TLS needs both --tls-cert and --tls-key");
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return fail_no_memory();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Requests carry their own lengths, so a cut stream cannot pass for a whole one. */
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    enum status status = load_certificates(context, options);
    if (status == STATUS_OK)
        *out = context;
    else
        SSL_CTX_free(context);
    return status;
}

bool transport_open(struct transport *transport, int fd, SSL_CTX *tls)
{
    *transport = (struct transport){.fd = fd};
    if (!tls || unix_socket_is(fd))
        return true;
    transport->tls = SSL_new(tls);
    if (!transport->tls || SSL_set_fd(transport->tls, fd) != 1)
        return false;
    SSL_set_accept_state(transport->tls);
    return true;
}

void transport_close(struct transport *transport)
{
    SSL_free(transport->tls);
    close(transport->fd);
}

static ssize_t socket_result(ssize_t n_bytes)
{
    if (n_bytes >= 0)
        return n_bytes;
    return errno == EAGAIN || errno == EINTR ? 0 : TRANSPORT_FAILED;
}

/* Moves records until one will not go. An error after some have moved shows on the next call. */
static ssize_t move_tls(struct transport *transport, char *to, const char *from, size_t size)
{
    size_t total = 0, n_bytes;
    ERR_clear_error();
    for (; total < size; total += n_bytes)
        if (to ? !SSL_read_ex(transport->tls, to + total, size - total, &n_bytes)
               : !SSL_write_ex(transport->tls, from + total, size - total, &n_bytes))
            break;
    int error = total == size ? SSL_ERROR_NONE : SSL_get_error(transport->tls, 0);
    if (to)
        transport->read_awaits_room = error == SSL_ERROR_WANT_WRITE;
    if (total > 0 || error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return (ssize_t)total;
    return to && error == SSL_ERROR_ZERO_RETURN ? TRANSPORT_ENDED : TRANSPORT_FAILED;
}

ssize_t transport_read(struct transport *transport, void *to, size_t size)
{
    if (transport->tls)
        return move_tls(transport, to, NULL, size);
    ssize_t n_bytes = recv(transport->fd, to, size, 0);
    return n_bytes == 0 ? TRANSPORT_ENDED : socket_result(n_bytes);
}

ssize_t transport_write(struct transport *transport, const void *from, size_t size)
{
    if (transport->tls)
        return move_tls(transport, NULL, from, size);
    return socket_result(send(transport->fd, from, size, MSG_NOSIGNAL));
}

bool transport_has_hidden_input(const struct transport *transport)
{
    return transport->tls && (SSL_pending(transport->tls) > 0 ||
                              (SSL_get_shutdown(transport->tls) & SSL_RECEIVED_SHUTDOWN));
}

static int queued_bytes(const struct transport *transport, unsigned long queue)
{
    int n_bytes;
    return ioctl(transport->fd, queue, &n_bytes) == 0 ? n_bytes : 0;
}

bool transport_has_input(const struct transport *transport)
{
    return transport_has_hidden_input(transport) || queued_bytes(transport, SIOCINQ) > 0;
}

bool transport_is_handshaking(const struct transport *transport)
{
    return transport->tls && !SSL_is_init_finished(transport->tls);
}

bool transport_is_settled(const struct transport *transport)
{
    return queued_bytes(transport, SIOCOUTQ) <= 1; /* the FIN counts as one */
}

void transport_end_output(struct transport *transport)
{
    if (transport->tls && SSL_is_init_finished(transport->tls))
        SSL_shutdown(transport->tls);
    SSL_free(transport->tls);
    *transport = (struct transport){.fd = transport->fd};
    shutdown(transport->fd, SHUT_WR);
}
