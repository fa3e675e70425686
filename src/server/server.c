/* server.c: settles the limits, and starts and stops the listeners and the loops. */
#include "server/server.h"

#include <inttypes.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/password_file.h"
#include "base/thread.h"
#include "engine/dumps.h"
#include "replication/stored_role.h"
#include "server/listener.h"
#include "server/transport.h"

enum {
    MAX_THREADS = 256,
    DEFAULT_MAX_THREADS = 64,
    DESCRIPTORS_PER_LOOP = 4,
    OTHER_DESCRIPTORS = 96 + DUMPS_MAX_SPOOLS, /* the data directory, CUDA, metrics */
    MIN_OWN_BUFFER_BYTES = 2048,
    MAX_OWN_BUFFER_BYTES = 128 * 1024,
};

#define DEFAULT_MAX_BUFFER_BYTES (4 * GiB)

struct server {
    struct loop_setup setup;
    struct listener listener, unix_listener;
    struct password password; /* for other nodes */
    uint64_t started_ns;
    _Atomic unsigned n_loops;
    struct loop *loops[MAX_THREADS];
};

static uint64_t or_default(uint64_t value, uint64_t fallback)
{
    return value ? value : fallback;
}

static enum status fit_descriptor_limit(struct server_options *options)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return fail_errno("cannot read the limit on open files");
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    uint64_t reserved = OTHER_DESCRIPTORS + DESCRIPTORS_PER_LOOP * options->n_threads;
    if (limit.rlim_cur <= reserved)
        return fail_with(STATUS_INVALID, "the limit on open files must be above %" PRIu64,
                         reserved);
    if (options->max_connections > limit.rlim_cur - reserved) {
        options->max_connections = limit.rlim_cur - reserved;
        log_warning("the limit on open files allows only %" PRIu64 " connections",
                    options->max_connections);
    }
    return STATUS_OK;
}

/* Up to half of the buffer memory is set aside in equal shares, so that no group of clients can
 * take it all. */
static enum status share_buffers(struct loop_setup *setup)
{
    const struct server_options *options = &setup->options;
    uint64_t own_bytes = options->max_buffer_bytes / 2 / options->max_connections;
    if (own_bytes < MIN_OWN_BUFFER_BYTES)
        return fail_with(STATUS_INVALID,
                         "%" PRIu64 " connections need --max-buffer-memory of %" PRIu64
                         " bytes: raise it, or lower --max-connections",
                         options->max_connections,
                         options->max_connections * 2 * MIN_OWN_BUFFER_BYTES);
    setup->own_buffer_bytes = min_u64(own_bytes, MAX_OWN_BUFFER_BYTES);
    options->shared_buffers->name = "--max-buffer-memory";
    options->shared_buffers->limit_bytes =
        options->max_buffer_bytes - setup->own_buffer_bytes * options->max_connections;
    return STATUS_OK;
}

static enum status settle_limits(struct loop_setup *setup)
{
    struct server_options *options = &setup->options;
    options->bind = options->bind ? options->bind : SERVER_DEFAULT_BIND;
    options->n_threads =
        or_default(options->n_threads, min_u64(thread_usable_cores(), DEFAULT_MAX_THREADS));
    options->max_connections = or_default(options->max_connections, SERVER_DEFAULT_MAX_CONNECTIONS);
    options->max_request_bytes =
        or_default(options->max_request_bytes, SERVER_DEFAULT_MAX_REQUEST_BYTES);
    options->stall_timeout_s =
        min_u64(or_default(options->stall_timeout_s, SERVER_DEFAULT_STALL_TIMEOUT_S), UINT32_MAX);
    if (options->n_threads > MAX_THREADS)
        return fail_with(STATUS_INVALID, "--threads may be at most %d", MAX_THREADS);
    enum status status = fit_descriptor_limit(options);
    options->max_buffer_bytes =
        or_default(options->max_buffer_bytes,
                   max_u64(min_u64(budget_machine_bytes() / 8, DEFAULT_MAX_BUFFER_BYTES),
                           options->max_connections * 2 * MIN_OWN_BUFFER_BYTES));
    return status == STATUS_OK ? share_buffers(setup) : status;
}

enum status server_new(const struct server_options *options, struct server **out)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return fail_no_memory();
    struct loop_setup *setup = &server->setup;
    setup->options = *options;
    server->listener.fd = server->unix_listener.fd = -1;
    enum status status = settle_limits(setup);
    if (status == STATUS_OK)
        status = transport_tls_context(options, &setup->tls);
    if (status == STATUS_OK)
        status = service_new(&setup->options, server, &setup->service);
    if (status == STATUS_OK && options->password_file)
        status = password_file_read(options->password_file, &server->password);
    if (status == STATUS_OK && options->socket_path)
        status = listener_bind_path(&server->unix_listener, options->socket_path,
                                    options->socket_mode | S_IRUSR | S_IWUSR);
    if (status == STATUS_OK && !options->no_tcp)
        status = listener_bind(&server->listener, setup->options.bind, options->port,
                               options->password_file || options->tls_client_ca_file);
    if (status == STATUS_OK)
        *out = server;
    else
        server_stop(server);
    return status;
}

static void on_log_progress(void *context)
{
    struct server *server = context;
    for (unsigned i = 0; i < server->n_loops; i++)
        loop_note_log_progress(server->loops[i]);
}

static enum status start_replication(struct server *server)
{
    const struct server_options *options = &server->setup.options;
    struct replication_options replication = options->replication;
    replication.buffers = options->shared_buffers;
    replication.own.port = server->listener.port;
    if (strspn(options->bind, "0.:") < strlen(options->bind)) /* it is no wildcard */
        address_set(&replication.own, options->bind, strlen(options->bind), server->listener.port);
    const char *ca_file = options->tls_primary_ca_file  ? options->tls_primary_ca_file
                          : options->tls_client_ca_file ? options->tls_client_ca_file
                                                        : options->tls_cert_file;
    replication.access = (struct filterd_client_options){
        .password = options->password_file ? server->password.text : NULL,
        .tls_ca_file = ca_file,
        .tls_cert_file = options->tls_cert_file,
        .tls_key_file = options->tls_key_file,
    };
    return replication_start(&replication, server->setup.engine, &server->setup.replication);
}

enum status server_start(struct server *server, struct engine *engine)
{
    server->setup.engine = engine;
    server->started_ns = clock_monotonic_ns();
    enum status status = start_replication(server);
    if (status == STATUS_OK)
        status =
            workers_start((unsigned)min_u64(max_u64(thread_usable_cores(), 2), DEFAULT_MAX_THREADS),
                          &server->setup.workers);
    while (status == STATUS_OK && server->n_loops < server->setup.options.n_threads) {
        status = loop_start(&server->setup, &server->loops[server->n_loops]);
        server->n_loops += status == STATUS_OK;
    }
    if (status != STATUS_OK)
        return status;
    engine_watch_durability(engine, on_log_progress, server);
    status = listener_start(&server->listener, &server->setup, server->loops);
    if (status == STATUS_OK)
        status = listener_start(&server->unix_listener, &server->setup, server->loops);
    return status;
}

void server_stop(struct server *server)
{
    listener_close(&server->listener);
    listener_close(&server->unix_listener);
    for (unsigned i = 0; i < server->n_loops; i++)
        loop_request_stop(server->loops[i]);
    for (unsigned i = 0; i < server->n_loops; i++)
        loop_join(server->loops[i]);
    workers_stop(server->setup.workers);
    replication_stop(server->setup.replication);
    if (server->setup.engine)
        engine_watch_durability(server->setup.engine, NULL, NULL);
    for (unsigned i = 0; i < server->n_loops; i++)
        loop_free(server->loops[i]);
    service_free(server->setup.service);
    SSL_CTX_free(server->setup.tls);
    free(server);
}

uint16_t server_port(const struct server *server)
{
    return server->listener.port;
}

void server_note_hello(struct server *server)
{
    for (unsigned i = 0; i < server->n_loops; i++) {
        server->loops[i]->has_hello = true;
        loop_wake(server->loops[i]);
    }
}

struct replication *server_replication(const struct server *server)
{
    return server->setup.replication;
}

void server_stats(struct server *server, struct server_stats *out)
{
    const struct server_options *options = &server->setup.options;
    unsigned n_loops = server->n_loops;
    *out = (struct server_stats){
        .n_threads = options->n_threads,
        .uptime_s = n_loops ? (clock_monotonic_ns() - server->started_ns) / 1000000000 : 0,
        .max_connections = options->max_connections,
        .n_accepted = server->listener.n_accepted + server->unix_listener.n_accepted,
        .n_refused = server->listener.n_refused + server->unix_listener.n_refused,
        .n_failed_logins = service_n_failed_logins(server->setup.service),
        .buffered_bytes = options->shared_buffers->used_bytes,
        .max_buffer_bytes = options->shared_buffers->limit_bytes,
    };
    for (unsigned i = 0; i < n_loops; i++) {
        const struct loop *loop = server->loops[i];
        out->n_connections += loop->n_connections;
        out->n_commands += loop->counts.n_commands;
        out->n_protocol_errors += loop->counts.n_protocol_errors;
        out->received_bytes += loop->counts.received_bytes;
        out->sent_bytes += loop->counts.sent_bytes;
    }
}

bool server_responsive(struct server *server, unsigned timeout_ms)
{
    uint64_t deadline_ns = clock_monotonic_ns() + timeout_ms * UINT64_C(1000000);
    uint64_t n_wakeups[MAX_THREADS];
    unsigned n_loops = server->n_loops;
    for (unsigned i = 0; i < n_loops; i++) {
        n_wakeups[i] = server->loops[i]->counts.n_wakeups;
        loop_wake(server->loops[i]);
    }
    for (unsigned i = 0; i < n_loops; i++)
        while (server->loops[i]->counts.n_wakeups == n_wakeups[i]) {
            if (clock_monotonic_ns() > deadline_ns)
                return false;
            uv_sleep(1);
        }
    return n_loops > 0;
}
