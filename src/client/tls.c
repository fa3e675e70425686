/* tls.c: OpenSSL, with a BIO of our own for writing, since OpenSSL's raises SIGPIPE. */
#include "client/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/text.h"
#include "client/dial.h"
#include "proto/tls_error.h"

struct client_tls {
    int fd;
    SSL_CTX *context;
    SSL *session;
    BIO_METHOD *sender;
};

static enum status fail_to_use(const char *what, const char *text)
{
    return fail_with(STATUS_INVALID, "cannot use the %s %s: %s", what,
                     text_quote(bytes_of(text)).text, tls_error_take());
}

static int sender_write(BIO *bio, const char *data, int size)
{
    const struct client_tls *tls = BIO_get_data(bio);
    ssize_t sent = send(tls->fd, data, (size_t)size, MSG_NOSIGNAL);
    BIO_clear_retry_flags(bio);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_write(bio);
    return (int)sent;
}

static long sender_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* A library must not prompt on the terminal for an encrypted key. */
static int no_passphrase(char *text, int size, int writing, void *context)
{
    (void)text, (void)size, (void)writing, (void)context;
    return -1;
}

static enum status configure(SSL_CTX *context, const struct filterd_client_options *options)
{
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* RESP frames its replies, so a cut one is noticed without TLS's closing alert. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* Else a server could hold us inside one read by sending tickets for ever. */
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_passwd_cb(context, no_passphrase);

    const char *ca = options->tls_ca_file, *cert = options->tls_cert_file;
    const char *key = options->tls_key_file ? options->tls_key_file : cert;
    if (ca ? !SSL_CTX_load_verify_file(context, ca) : !SSL_CTX_set_default_verify_paths(context))
        return fail_to_use("authorities in", ca ? ca : X509_get_default_cert_dir());
    if (key && !cert)
        return fail_with(STATUS_INVALID, "a TLS key needs its certificate");
    if (cert && SSL_CTX_use_certificate_chain_file(context, cert) != 1)
        return fail_to_use("certificate", cert);
    if (cert && (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
                 SSL_CTX_check_private_key(context) != 1))
        return fail_to_use("key", key);
    return STATUS_OK;
}

static enum status new_session(struct client_tls *tls, const char *name)
{
    tls->session = SSL_new(tls->context);
    tls->sender = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "filterd");
    if (!tls->session || !tls->sender || !SSL_set_rfd(tls->session, tls->fd))
        return fail_no_memory();
    BIO_meth_set_write(tls->sender, sender_write);
    BIO_meth_set_ctrl(tls->sender, sender_control);
    BIO *bio = BIO_new(tls->sender);
    if (!bio)
        return fail_no_memory();
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set0_wbio(tls->session, bio);

    SSL_set_hostflags(tls->session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls->session), name))
        return STATUS_OK;
    /* To OpenSSL an empty name means that none is to be checked. */
    if (!*name || !SSL_set1_host(tls->session, name) ||
        !SSL_set_tlsext_host_name(tls->session, name))
        return fail_to_use("server name", name);
    return STATUS_OK;
}

/* STATUS_OK if the call that gave `result` only has to be made again. */
static enum status status_of(const struct client_tls *tls, int result)
{
    int kind = SSL_get_error(tls->session, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return STATUS_OK;
    if (kind == SSL_ERROR_SYSCALL && errno != 0)
        return fail_errno("the connection broke");
    if (kind != SSL_ERROR_SSL)
        return fail_with(STATUS_IO, "the server closed the connection");

    long verdict = SSL_get_verify_result(tls->session);
    int code = ERR_GET_REASON(ERR_peek_error());
    const char *reason = tls_error_take();
    if (verdict != X509_V_OK)
        return fail_with(STATUS_DENIED, "the server's certificate is refused: %s",
                         X509_verify_cert_error_string(verdict));
    if (code >= SSL_AD_REASON_OFFSET) /* an alert, which is how a server refuses a certificate */
        return fail_with(STATUS_DENIED, "the server refused the TLS session: %s", reason);
    return fail_with(STATUS_IO, "TLS failed: %s", reason);
}

static enum status shake_hands(struct client_tls *tls, uint64_t deadline_ns)
{
    for (;;) {
        ERR_clear_error();
        errno = 0;
        int result = SSL_connect(tls->session);
        if (result == 1)
            return STATUS_OK;
        enum status status = status_of(tls, result);
        if (status == STATUS_OK)
            status =
                dial_wait(tls->fd, SSL_want_write(tls->session) ? POLLOUT : POLLIN, deadline_ns);
        if (status != STATUS_OK)
            return status;
    }
}

enum status client_tls_start(const struct filterd_client_options *options, int fd,
                             uint64_t deadline_ns, struct client_tls **out)
{
    struct client_tls *tls = *out = calloc(1, sizeof *tls);
    if (!tls)
        return fail_no_memory();
    tls->fd = fd;
    ERR_clear_error();
    tls->context = SSL_CTX_new(TLS_client_method());
    enum status status = tls->context ? configure(tls->context, options) : fail_no_memory();
    if (status == STATUS_OK)
        status =
            new_session(tls, options->tls_server_name ? options->tls_server_name : options->host);
    return status == STATUS_OK ? shake_hands(tls, deadline_ns) : status;
}

void client_tls_free(struct client_tls *tls)
{
    if (!tls)
        return;
    if (tls->session && SSL_is_init_finished(tls->session))
        SSL_shutdown(tls->session); /* a courtesy, so neither awaited nor checked */
    SSL_free(tls->session);
    BIO_meth_free(tls->sender);
    SSL_CTX_free(tls->context);
    ERR_clear_error();
    free(tls);
}

enum status client_tls_read(struct client_tls *tls, void *data, size_t size, size_t *moved_bytes)
{
    ERR_clear_error();
    errno = 0;
    *moved_bytes = 0;
    return SSL_read_ex(tls->session, data, size, moved_bytes) ? STATUS_OK : status_of(tls, 0);
}

enum status client_tls_write(struct client_tls *tls, const void *data, size_t size,
                             size_t *moved_bytes)
{
    ERR_clear_error();
    errno = 0;
    *moved_bytes = 0;
    return SSL_write_ex(tls->session, data, size, moved_bytes) ? STATUS_OK : status_of(tls, 0);
}
