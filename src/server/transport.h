/* transport.h: a connected socket that never blocks, with or without TLS. */
#pragma once

#include <openssl/types.h>
#include <sys/types.h>

#include "server/server.h"

struct transport {
    int fd;
    SSL *tls;              /* NULL without TLS */
    bool read_awaits_room; /* TLS must write before it can read on */
};

enum { TRANSPORT_FAILED = -1, TRANSPORT_ENDED = -2 };

/* *out is NULL if the options ask for no TLS. Free it with SSL_CTX_free(). */
enum status transport_tls_context(const struct server_options *options, SSL_CTX **out);

/* Takes `fd`: close the transport even on failure. `tls` may be NULL, and is only for TCP. */
bool transport_open(struct transport *transport, int fd, SSL_CTX *tls);
void transport_close(struct transport *transport);

/* The bytes moved, which is 0 if the socket is not ready, or one of the values above. */
ssize_t transport_read(struct transport *transport, void *to, size_t size);
ssize_t transport_write(struct transport *transport, const void *from, size_t size);

/* Whether there are bytes to read that polling the socket will not show. */
bool transport_has_hidden_input(const struct transport *transport);

bool transport_has_input(const struct transport *transport);
bool transport_is_handshaking(const struct transport *transport);

/* Whether the peer has acknowledged all output, so that closing can destroy none. */
bool transport_is_settled(const struct transport *transport);

/* Tells the peer that nothing more will come. Later reads give raw bytes, fit only to discard. */
void transport_end_output(struct transport *transport);
