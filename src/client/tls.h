/* tls.h: the client's side of TLS, on a non-blocking socket. */
#pragma once

#include "base/status.h"
#include "filterd/client.h"

struct client_tls;

/* Shakes hands and verifies the server. Borrows `fd`. options->host must be set. Whatever the
 * status, call client_tls_free(). */
enum status client_tls_start(const struct filterd_client_options *options, int fd,
                             uint64_t deadline_ns, struct client_tls **out);
void client_tls_free(struct client_tls *tls); /* NULL is fine */

/* Neither blocks: *moved_bytes is 0 if it would. A write that moved nothing must be repeated with
 * the same bytes, or more. A read of 16 KiB or more leaves nothing that poll() cannot see. */
enum status client_tls_read(struct client_tls *tls, void *data, size_t size, size_t *moved_bytes);
enum status client_tls_write(struct client_tls *tls, const void *data, size_t size,
                             size_t *moved_bytes);
