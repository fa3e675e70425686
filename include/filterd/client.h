/* filterd/client.h: one connection to a filterd server. One thread at a time may use it.
 *
 * An error reply becomes a status and filterd_error_message(), and the connection goes on. After
 * FILTERD_IO, FILTERD_TIMEOUT or FILTERD_DAMAGED it is dead: every later call fails, and a write
 * that had no reply may or may not have been applied. The client never reconnects or resends, and
 * raises no SIGPIPE. */
#ifndef FILTERD_CLIENT_H
#define FILTERD_CLIENT_H

#include <stdbool.h>

#include "filterd/keys.h"
#include "filterd/reply.h"
#include "filterd/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Zeros and NULLs mean defaults. Strings are borrowed for the call. */
struct filterd_client_options {
    const char *host;     /* a name, an IP address, or with a '/' a Unix socket; 127.0.0.1 */
    uint16_t port;        /* 7379 */
    uint32_t timeout_ms;  /* to connect (after DNS), send a request or get a reply; 60,000 */
    const char *password; /* sent with AUTH */
    bool resp3;           /* ask for RESP3 replies */

    /* The server's certificate and name are always verified. Any tls_ field turns TLS on. */
    bool tls;
    const char *tls_ca_file;                  /* PEM; the system's authorities */
    const char *tls_server_name;              /* the name to verify; `host` */
    const char *tls_cert_file, *tls_key_file; /* PEM; a client certificate */

    size_t split_bytes;     /* larger batches go as several requests; 16 MiB */
    size_t max_reply_bytes; /* for replies that have arrived and are not yet taken; 512 MiB */

    /* Without TLS, filterd_client_query() lends the pages of 512 KiB of keys or more to the kernel,
     * which spares a copy. Only for a server that you trust: one that puts off reading them can see
     * what that memory holds after the call. */
    bool lend_keys;
};

struct filterd_client;

/* `options` may be NULL. On FILTERD_OK the caller owns *out. */
FILTERD_API enum filterd_status filterd_client_connect(const struct filterd_client_options *options,
                                                       struct filterd_client **out);
FILTERD_API void filterd_client_close(struct filterd_client *client); /* NULL is fine */

/* Packed keys and digests do not show their type, and a name may pass to a filter of another at any
 * moment. After this call, each batch for `filter` states `key_format`: "text", "int", "hex",
 * "hex:20" with the length in bytes, or "words:13". Where that is untrue, the request does nothing
 * and fails with FILTERD_WRONG_KEYS. Sends nothing, and copies both strings. NULL takes the
 * statement back. */
FILTERD_API enum filterd_status filterd_client_assume_keys(struct filterd_client *client,
                                                           const char *filter,
                                                           const char *key_format);

/* ---- Batches of any size. No reply may be outstanding. Keys are sent from where they lie. ---- */

/* A clear bit proves that the key is absent. `present` is void on failure. */
FILTERD_API enum filterd_status filterd_client_query(struct filterd_client *client,
                                                     const char *filter,
                                                     const struct filterd_keys *keys,
                                                     uint8_t *present);

/* Keys are applied in order. *n_applied says how many are known to be, also on failure, when the
 * bitmap is void. A key that does not fit the filter's type fails its own request, not the earlier
 * ones of a split batch. The bitmap and `n_applied` may be NULL. */
FILTERD_API enum filterd_status filterd_client_add(struct filterd_client *client,
                                                   const char *filter,
                                                   const struct filterd_keys *keys,
                                                   uint8_t *was_new, size_t *n_applied);
FILTERD_API enum filterd_status filterd_client_delete(struct filterd_client *client,
                                                      const char *filter,
                                                      const struct filterd_keys *keys,
                                                      uint8_t *removed, size_t *n_applied);

/* Records, such as paragraphs or reads, come from filterd_keys_offsets(), and the server cuts each
 * into keys by the filter's type, such as "words:13" or "kmers:31". counts[2 * i] gets how many
 * keys of record i are present, and counts[2 * i + 1] how many it has. */
FILTERD_API enum filterd_status filterd_client_query_records(struct filterd_client *client,
                                                             const char *filter,
                                                             const struct filterd_keys *records,
                                                             uint32_t *counts);

/* In order, and each in one step: counts as above, and adds the record if at most `max_seen` (0 to
 * 1) of its keys are present. `added` is a bitmap. A receipt is a number of the caller's for one
 * record: sent again with it, a record that was added is reported as added, so a retry is safe.
 * `receipts` and each output may be NULL. On failure only *n_applied, in records, is valid. */
FILTERD_API enum filterd_status filterd_client_add_records(
    struct filterd_client *client, const char *filter, const struct filterd_keys *records,
    double max_seen, const uint64_t *receipts, uint8_t *added, uint32_t *counts, size_t *n_applied);

/* ---- Any command. No reply may be outstanding. ---- */

/* `sizes` may be NULL if every argument is a C string. *reply, if asked for, belongs to the client
 * until the next call on it, and must not be an argument of that call. */
FILTERD_API enum filterd_status filterd_client_command(struct filterd_client *client, size_t n_args,
                                                       const char *const *args, const size_t *sizes,
                                                       const struct filterd_reply **reply);

/* The value under `name` in a map such as FD.INFO's, in either protocol; NULL if there is none. */
FILTERD_API const struct filterd_reply *filterd_reply_field(const struct filterd_reply *map,
                                                            const char *name);

/* ---- Pipelining: send any number of requests, then receive their replies in the same order. ----
 *
 * A send returns once the socket has taken the whole request. It keeps the replies that arrive
 * meanwhile, so neither side can block the other. */

enum filterd_operation { FILTERD_QUERY, FILTERD_ADD, FILTERD_DELETE };

FILTERD_API enum filterd_status filterd_client_send(struct filterd_client *client, size_t n_args,
                                                    const char *const *args, const size_t *sizes);
FILTERD_API enum filterd_status filterd_client_receive(struct filterd_client *client,
                                                       const struct filterd_reply **reply);

/* One request, never split, and its reply, which must be a bitmap for `n_keys`. */
FILTERD_API enum filterd_status filterd_client_send_keys(struct filterd_client *client,
                                                         enum filterd_operation operation,
                                                         const char *filter,
                                                         const struct filterd_keys *keys);
FILTERD_API enum filterd_status filterd_client_receive_bits(struct filterd_client *client,
                                                            size_t n_keys, uint8_t *bitmap);

/* The same for records. FILTERD_QUERY ignores `max_seen`, `receipts` and `added`. */
FILTERD_API enum filterd_status
filterd_client_send_records(struct filterd_client *client, enum filterd_operation operation,
                            const char *filter, const struct filterd_keys *records, double max_seen,
                            const uint64_t *receipts);
FILTERD_API enum filterd_status filterd_client_receive_records(struct filterd_client *client,
                                                               enum filterd_operation operation,
                                                               size_t n_records, uint8_t *added,
                                                               uint32_t *counts);

#ifdef __cplusplus
}
#endif
#endif
