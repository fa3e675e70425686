/* session.c: the passwords, and the list of sessions. */
#include "server/session.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/password_file.h"
#include "server/login_throttle.h"

enum { LABEL_MAX_BYTES = 256 };

/* Digests have one length, so comparing them does not give away the password's. */
struct secret {
    bool is_set;
    unsigned char digest[SHA256_DIGEST_LENGTH];
};

struct service {
    struct server *server;
    uint64_t max_request_bytes;
    struct secret admin, lookup;
    struct login_throttle throttle;
    struct hello_channel hello;

    pthread_mutex_t lock; /* guards all below, and what session.h says that others read */
    struct session *sessions;
    uint64_t last_id;
};

static struct secret secret_of(struct bytes password)
{
    struct secret secret = {0};
    secret.is_set = SHA256((const unsigned char *)password.data, password.size, secret.digest);
    return secret;
}

static bool secrets_match(const struct secret *a, const struct secret *b)
{
    return CRYPTO_memcmp(a->digest, b->digest, sizeof a->digest) == 0 && a->is_set && b->is_set;
}

static enum status secret_read(const char *path, struct secret *out)
{
    if (!path)
        return STATUS_OK;
    struct password password;
    enum status status = password_file_read(path, &password);
    if (status != STATUS_OK)
        return status;
    *out = secret_of(bytes_of(password.text));
    explicit_bzero(&password, sizeof password);
    return out->is_set ? STATUS_OK : fail_with(STATUS_NO_MEMORY, "cannot hash the password");
}

enum status service_new(const struct server_options *options, struct server *server,
                        struct service **out)
{
    struct secret admin = {0}, lookup = {0};
    enum status status = secret_read(options->password_file, &admin);
    if (status == STATUS_OK)
        status = secret_read(options->lookup_password_file, &lookup);
    if (status != STATUS_OK)
        return status;
    if (secrets_match(&admin, &lookup))
        return fail_with(STATUS_INVALID, "the admin and lookup passwords must differ");

    struct service *service = malloc(sizeof *service);
    if (!service)
        return fail_no_memory();
    *service = (struct service){
        .server = server,
        .max_request_bytes = options->max_request_bytes,
        .admin = admin,
        .lookup = lookup,
        .hello.lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *out = service;
    return STATUS_OK;
}

void service_free(struct service *service)
{
    free(service);
}

bool service_has_password(const struct service *service)
{
    return service->admin.is_set || service->lookup.is_set;
}

uint64_t service_n_failed_logins(const struct service *service)
{
    return service->throttle.n_wrong;
}

struct hello_channel *service_hello_channel(struct service *service)
{
    return &service->hello;
}

bool session_may_log_in(const struct session *session)
{
    struct service *service = session->service;
    return !service_has_password(service) || login_throttle_allow(&service->throttle, session->fd);
}

bool session_log_in(struct session *session, struct bytes user, struct bytes password)
{
    struct service *service = session->service;
    struct secret given = secret_of(password);
    bool is_admin = secrets_match(&given, &service->admin) || !service_has_password(service);
    bool is_lookup = secrets_match(&given, &service->lookup);
    if (!(is_admin || is_lookup) || !bytes_equal(user, bytes_of("default"))) {
        login_throttle_note_wrong(&service->throttle, session->fd, load_u64(given.digest));
        return false;
    }
    session->role = is_admin ? ROLE_ADMIN : ROLE_LOOKUP;
    return true;
}

void service_each_session(struct service *service,
                          void (*visit)(void *context, const struct session *session),
                          void *context)
{
    pthread_mutex_lock(&service->lock);
    for (const struct session *session = service->sessions; session; session = session->next)
        visit(context, session);
    pthread_mutex_unlock(&service->lock);
}

static enum role first_role(const struct service *service)
{
    return service_has_password(service) ? ROLE_NONE : ROLE_ADMIN;
}

void session_open(struct session *session, struct service *service, struct budget *buffers, int fd)
{
    *session = (struct session){
        .service = service,
        .server = service->server,
        .max_request_bytes = service->max_request_bytes,
        .protocol = RESP2,
        .role = first_role(service),
        .buffers = buffers,
        .queue.calls.budget = buffers,
        .opened_ns = clock_monotonic_ns(),
        .fd = fd,
    };
    session->logged_out_ns = session->opened_ns;
    pthread_mutex_lock(&service->lock);
    session->id = ++service->last_id;
    DL_APPEND(service->sessions, session);
    pthread_mutex_unlock(&service->lock);
}

void session_close(struct session *session)
{
    struct service *service = session->service;
    pthread_mutex_lock(&service->lock);
    DL_DELETE(service->sessions, session);
    pthread_mutex_unlock(&service->lock);
    session_end_multi(session);
    hello_set_subscribed(&service->hello, &session->hello, false);
    for (size_t i = 0; i < N_LABELS; i++)
        free(session->labels[i]);
}

void session_end_multi(struct session *session)
{
    buffer_free(&session->queue.calls);
    session->queue = (struct command_queue){.calls = session->queue.calls};
    session->in_multi = false;
}

void session_set_protocol(struct session *session, enum resp_version protocol)
{
    pthread_mutex_lock(&session->service->lock);
    session->protocol = protocol;
    pthread_mutex_unlock(&session->service->lock);
}

static void replace_label(struct session *session, enum session_label label, char *text)
{
    char *old = session->labels[label];
    pthread_mutex_lock(&session->service->lock);
    session->labels[label] = text;
    pthread_mutex_unlock(&session->service->lock);
    free(old);
}

enum status session_set_label(struct session *session, enum session_label label, struct bytes text)
{
    if (text.size > LABEL_MAX_BYTES)
        return fail_with(STATUS_INVALID, "Client names cannot be longer than %d bytes",
                         LABEL_MAX_BYTES);
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '!' || text.data[i] > '~')
            return fail_with(STATUS_INVALID,
                             "Client names cannot contain spaces, newlines or special characters.");
    }
    char *copy = NULL;
    if (text.size > 0 && !(copy = strndup(text.data, text.size)))
        return fail_no_memory();
    replace_label(session, label, copy);
    return STATUS_OK;
}

void session_reset(struct session *session)
{
    session_end_multi(session);
    hello_set_subscribed(&session->service->hello, &session->hello, false);
    session_set_protocol(session, RESP2);
    replace_label(session, LABEL_NAME, NULL);
    if (session->role != ROLE_NONE)
        session->logged_out_ns = clock_monotonic_ns();
    session->role = first_role(session->service);
}
