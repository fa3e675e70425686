/* server.h: the RESP service in front of an engine. The process must ignore SIGPIPE. */
#pragma once

#include "replication/replication.h"

#define SERVER_DEFAULT_BIND "127.0.0.1"
#define SERVER_DEFAULT_MAX_CONNECTIONS 10000
#define SERVER_DEFAULT_MAX_REQUEST_BYTES (256 * MiB)
#define SERVER_DEFAULT_STALL_TIMEOUT_S 60
#define SERVER_REPLICATION_NEEDS_TCP "replication needs TCP, which --port 0 turns off"

/* Zeros and NULLs mean defaults, but for `shared_buffers` and `port`. Strings are borrowed until
 * server_stop(). */
struct server_options {
    struct budget *shared_buffers; /* gets its limit from server_new(); must outlive the engine */
    const char *bind;
    uint16_t port; /* 0 picks a free one */
    bool no_tcp;
    const char *socket_path; /* of a Unix socket, which never has TLS */
    unsigned socket_mode;    /* of its file, to which 0600 is added */
    unsigned n_threads;
    enum engine_choice choice; /* ENGINE_AUTO follows the engine's own */
    uint64_t max_connections, max_request_bytes;
    uint64_t max_buffer_bytes; /* requests and replies of all connections together */
    uint64_t stall_timeout_s;  /* for a client that stops mid-request, or does not log in */
    const char *password_file, *lookup_password_file;
    const char *tls_cert_file, *tls_key_file;
    const char *tls_client_ca_file; /* if given, clients must show a certificate that it signed */
    const char *tls_primary_ca_file;
    struct replication_options replication; /* the server fills in its last three */
};

struct server_stats {
    unsigned n_threads;
    uint64_t uptime_s;
    uint64_t n_connections, max_connections, n_accepted, n_refused;
    uint64_t n_commands, n_protocol_errors, n_failed_logins;
    uint64_t received_bytes, sent_bytes;
    uint64_t buffered_bytes, max_buffer_bytes; /* beyond each connection's own share */
};

struct server;

/* Checks the options, reads passwords and certificates, and binds, so that a mistake shows before
 * a long load. Clients are refused until server_start(). */
enum status server_new(const struct server_options *options, struct server **out);
/* Listens, on threads of its own. Borrows `engine` until server_stop(). */
enum status server_start(struct server *server, struct engine *engine);
/* Stops reading, answers what was received, and frees the server, started or not. */
void server_stop(struct server *server);

/* Any thread may call these. */
uint16_t server_port(const struct server *server);                   /* 0 with no_tcp */
struct replication *server_replication(const struct server *server); /* once it is started */
void server_stats(struct server *server, struct server_stats *out);
void server_note_hello(struct server *server); /* has the loops serve their subscribers */
bool server_responsive(struct server *server, unsigned timeout_ms); /* whether every loop turns */
