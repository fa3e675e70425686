/* session.h: what commands remember about one client, and what all clients share.
 *
 * A session is used by one thread at a time: its connection's loop, or a worker that the loop
 * waits for. */
#pragma once

#include "server/hello_channel.h"
#include "server/server.h"

/* What the commands of one server share: passwords, the hello channel and the sessions. */
struct service;

/* Reads the password files. Borrows `server`, for INFO. */
enum status service_new(const struct server_options *options, struct server *server,
                        struct service **out);
void service_free(struct service *service); /* after its sessions; NULL is fine */

enum role { ROLE_NONE, ROLE_LOOKUP, ROLE_ADMIN };

bool service_has_password(const struct service *service);
uint64_t service_n_failed_logins(const struct service *service);
struct hello_channel *service_hello_channel(struct service *service);

/* The commands between MULTI and EXEC. */
struct command_queue {
    struct buffer calls;
    size_t n_calls;
    unsigned flags; /* of all its commands together */
    bool aborted;   /* a command was refused, so EXEC must run none */
};

enum session_label { LABEL_NAME, LABEL_LIBRARY, LABEL_LIBRARY_VERSION, N_LABELS };

struct session {
    struct service *service;
    struct server *server;
    uint64_t max_request_bytes;
    struct budget *buffers; /* the connection's, for queued commands and scratch space */
    enum resp_version protocol;
    enum role role;
    uint64_t logged_out_ns; /* when the role last became ROLE_NONE */
    bool in_multi;
    bool wants_close; /* after the replies so far */
    struct command_queue queue;
    uint64_t written_position, waits_since_ms; /* for WAIT */
    struct hello_cursor hello;

    /* Other threads read `protocol` and all below in service_each_session(), so only the functions
     * here change them. */
    uint64_t id, opened_ns;
    int fd;
    char *labels[N_LABELS]; /* NULL if not set */
    struct session *prev, *next;
};

/* CLIENT KILL may shutdown() `fd` until session_close(), so close it only after that. The session
 * must stay in place until then. */
void session_open(struct session *session, struct service *service, struct budget *buffers, int fd);
void session_close(struct session *session);

/* False while its address has sent too many wrong passwords: ask again later. */
bool session_may_log_in(const struct session *session);
/* On failure the session keeps its role. The time that it takes tells nothing about a password. */
bool session_log_in(struct session *session, struct bytes user, struct bytes password);

void session_reset(struct session *session); /* as if it had just connected */
void session_end_multi(struct session *session);
void session_set_protocol(struct session *session, enum resp_version protocol);
/* One short printable word, or empty to remove the label. */
enum status session_set_label(struct session *session, enum session_label label, struct bytes text);

/* Oldest first. No session opens or closes meanwhile, and `visit` must call none of the above. */
void service_each_session(struct service *service,
                          void (*visit)(void *context, const struct session *session),
                          void *context);
