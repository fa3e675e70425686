/* metrics.c: the HTTP side, by libmicrohttpd. Its one thread sleeps in epoll between requests. */
#include "server/metrics.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "engine/info.h"
#include "replication/report.h"
#include "server/listener.h"
#include "server/metrics_page.h"

enum { MAX_CONNECTIONS = 16, IDLE_TIMEOUT_S = 10, HEALTH_TIMEOUT_MS = 2000 };

struct metrics {
    struct MHD_Daemon *http;
    uint16_t port;
    atomic_bool ready; /* the source's server and engine are set */
    struct metrics_source source;
};

/* Appends the body and returns the HTTP status. */
static unsigned write_health(const struct metrics_source *source, struct buffer *body)
{
    if (!server_responsive(source->server, HEALTH_TIMEOUT_MS)) {
        buffer_printf(body, "stalled\n");
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    struct replication_report node;
    replication_report(server_replication(source->server), &node);
    if (!node.answers_lookups) {
        buffer_printf(body, "out of step\n");
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    /* Lookups are still right, so a probe should not take the daemon out of service. */
    struct engine_stats engine;
    engine_stats(source->engine, &engine);
    bool is_full = engine.store.full, is_faulted = engine.gpu.faulted;
    buffer_printf(body, "%s\n%s%s%s",
                  engine.writes_failed || is_full || is_faulted ? "degraded" : "ok",
                  engine.writes_failed ? "writes are refused\n" : "",
                  is_full ? "the disk is full\n" : "", is_faulted ? "the GPU has failed\n" : "");
    return MHD_HTTP_OK;
}

static unsigned write_body(struct metrics *metrics, const char *method, const char *path,
                           struct buffer *body)
{
    bool is_health = strcmp(path, "/health") == 0;
    if (!is_health && strcmp(path, "/metrics") != 0) {
        buffer_printf(body, "there are only /metrics and /health\n");
        return MHD_HTTP_NOT_FOUND;
    }
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    if (!metrics->ready) {
        buffer_printf(body, "starting\n");
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    if (is_health)
        return write_health(&metrics->source, body);
    metrics_write_page(&metrics->source, body);
    return MHD_HTTP_OK;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **request)
{
    (void)version, (void)upload, (void)upload_bytes, (void)request;
    struct buffer body = {0};
    unsigned code = write_body(context, method, path, &body);
    if (body.failed) {
        buffer_free(&body);
        code = MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_COPY);
    buffer_free(&body);
    if (!response)
        return MHD_NO;
    bool queued =
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                "text/plain; version=0.0.4; charset=utf-8") == MHD_YES &&
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD") == MHD_YES &&
        MHD_queue_response(connection, code, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

/* The socket is bound here, since libmicrohttpd does not say why that fails. */
static enum status listen_at(struct metrics *metrics, const struct metrics_options *options)
{
    struct listener listener = {.fd = -1};
    enum status status = listener_bind(&listener, options->bind, options->port, true);
    if (status == STATUS_OK && listen(listener.fd, MAX_CONNECTIONS) != 0)
        status = fail_errno("cannot listen on %s port %u", options->bind, listener.port);
    if (status != STATUS_OK) {
        listener_close(&listener);
        return fail_with(status, "--metrics-bind and --metrics-port: %s", status_message());
    }
    metrics->port = listener.port;
    metrics->http =
        MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, metrics,
                         MHD_OPTION_LISTEN_SOCKET, listener.fd, MHD_OPTION_CONNECTION_LIMIT,
                         (unsigned)MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
                         (unsigned)IDLE_TIMEOUT_S, MHD_OPTION_END);
    return metrics->http ? STATUS_OK : fail_with(STATUS_IO, "cannot start the metrics server");
}

enum status metrics_start(const struct metrics_options *options, struct metrics **out)
{
    struct metrics *metrics = calloc(1, sizeof *metrics);
    if (!metrics)
        return fail_no_memory();
    metrics->source.max_filters = options->max_filters;
    enum status status = listen_at(metrics, options);
    if (status == STATUS_OK)
        *out = metrics;
    else
        free(metrics);
    return status;
}

void metrics_watch(struct metrics *metrics, struct server *server, struct engine *engine)
{
    metrics->source.server = server;
    metrics->source.engine = engine;
    metrics->ready = true;
}

void metrics_stop(struct metrics *metrics)
{
    if (metrics)
        MHD_stop_daemon(metrics->http);
    free(metrics);
}

void metrics_note_reload(struct metrics *metrics, size_t n_failed_files)
{
    metrics->source.n_stale_files = n_failed_files;
}

uint16_t metrics_port(const struct metrics *metrics)
{
    return metrics->port;
}
