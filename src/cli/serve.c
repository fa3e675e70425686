/* serve.c: the daemon's life. Whatever can be refused quickly is tried before the long loads. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/serve_options.h"
#include "cli/supervisor.h"

struct daemon {
    struct serve_settings *settings;
    struct supervisor *supervisor;
    struct server *server;
    struct metrics *metrics;
    struct engine *engine;
    struct budget buffers; /* the log may hold some of it until the engine is closed */
    char default_data_dir[PATH_MAX];
};

struct load {
    struct bytes name;
    const char *path; /* empty if there is no '=' */
};

static struct load split_load(const char *text)
{
    size_t name_size = strcspn(text, "=");
    return (struct load){{text, name_size}, text + name_size + (text[name_size] == '=')};
}

static enum status check_settings(struct invocation *call)
{
    const struct text_list *loads = &((struct serve_settings *)call->settings)->loads;
    for (size_t i = 0; i < loads->n_items; i++) {
        struct load load = split_load(loads->items[i]);
        if (load.name.size == 0 || !*load.path)
            return fail_usage(call, "--load: %s is not of the form NAME=FILE",
                              text_quote(bytes_of(loads->items[i])).text);
        for (size_t j = 0; j < i; j++)
            if (bytes_equal(load.name, split_load(loads->items[j]).name))
                return fail_usage(call, "--load: the name %s is given twice",
                                  text_quote(load.name).text);
    }
    if (option_given(call, "metrics-bind") && !option_given(call, "metrics-port"))
        return fail_usage(call, "--metrics-bind needs --metrics-port");
    for (size_t i = 0; i < loads->n_items; i++) {
        const char *path = split_load(loads->items[i]).path;
        if (access(path, R_OK) < 0)
            return fail_errno("--load: open %s", path);
    }
    return STATUS_OK;
}

/* The XDG specification says to ignore a relative path. */
static const char *absolute_path_in(const char *variable)
{
    const char *path = getenv(variable);
    return path && path[0] == '/' ? path : NULL;
}

static enum status find_default_data_dir(char path[PATH_MAX])
{
    const char *base;
    int size;
    if ((base = absolute_path_in("STATE_DIRECTORY"))) /* a list, if the unit names several */
        size = snprintf(path, PATH_MAX, "%.*s", (int)strcspn(base, ":"), base);
    else if ((base = absolute_path_in("XDG_STATE_HOME")))
        size = snprintf(path, PATH_MAX, "%s/filterd", base);
    else if ((base = absolute_path_in("HOME")))
        size = snprintf(path, PATH_MAX, "%s/.local/state/filterd", base);
    else
        return fail_with(STATUS_INVALID, "HOME is not set, so give --data-dir");
    return size < PATH_MAX ? STATUS_OK
                           : fail_with(STATUS_INVALID, "the default data directory's path is too "
                                                       "long, so give --data-dir");
}

static enum status choose_data_dir(struct daemon *daemon)
{
    struct engine_options *options = &daemon->settings->engine;
    options->read_only = !options->data_dir && daemon->settings->loads.n_items > 0;
    if (options->read_only) {
        log_info("--load without --data-dir: taking no writes and keeping no state");
        if (find_default_data_dir(daemon->default_data_dir) == STATUS_OK &&
            store_was_used(daemon->default_data_dir))
            log_warning("what is stored in %s is not served: to serve it too, add --data-dir",
                        daemon->default_data_dir);
        return STATUS_OK;
    }
    if (!options->data_dir) {
        enum status status = find_default_data_dir(daemon->default_data_dir);
        if (status != STATUS_OK)
            return status;
        options->data_dir = daemon->default_data_dir;
    }
    log_info("keeping state in %s", options->data_dir);
    return STATUS_OK;
}

static enum status load_file(struct engine *engine, const char *text)
{
    struct load load = split_load(text);
    uint64_t start_ns = clock_monotonic_ns();
    enum status status = engine_load_file(engine, load.name, load.path);
    if (status != STATUS_OK)
        return fail_with(status, "load %s: %s", text_quote(load.name).text, status_message());
    log_info("loaded %s from %s in %.2f s", text_quote(load.name).text, load.path,
             (double)(clock_monotonic_ns() - start_ns) / 1e9);
    return STATUS_OK;
}

static void on_tables_lost(void *supervisor)
{
    log_error("a GPU fault may have destroyed filters in managed memory: exiting, so that they "
              "are read from disk again");
    supervisor_fail(supervisor);
}

static struct short_text endpoint_text(const char *address, uint16_t port)
{
    struct short_text endpoint;
    snprintf(endpoint.text, sizeof endpoint.text, strchr(address, ':') ? "[%s]:%u" : "%s:%u",
             address, port);
    return endpoint;
}

static enum status start(struct daemon *daemon, bool with_metrics)
{
    struct serve_settings *settings = daemon->settings;
    settings->server.shared_buffers = settings->engine.commit_memory = &daemon->buffers;
    enum status status = server_new(&settings->server, &daemon->server);
    if (status == STATUS_OK && with_metrics)
        status = metrics_start(&settings->metrics, &daemon->metrics);
    if (daemon->metrics)
        log_info("metrics at http://%s/metrics",
                 endpoint_text(settings->metrics.bind, metrics_port(daemon->metrics)).text);
    if (status == STATUS_OK)
        status = choose_data_dir(daemon);

    settings->engine.restore_timeout_ms = settings->restore_timeout_s * 1000;
    settings->engine.gpu.on_tables_lost = on_tables_lost;
    settings->engine.gpu.context = daemon->supervisor;
    if (status == STATUS_OK)
        status = engine_open(&settings->engine, &daemon->engine);
    for (size_t i = 0; i < settings->loads.n_items && status == STATUS_OK; i++)
        status = load_file(daemon->engine, settings->loads.items[i]);
    if (status == STATUS_OK)
        status = server_start(daemon->server, daemon->engine);
    if (status == STATUS_OK && daemon->metrics)
        metrics_watch(daemon->metrics, daemon->server, daemon->engine);
    return status;
}

/* Returns how many files could not be read. */
static size_t reload(struct daemon *daemon)
{
    const struct text_list *loads = &daemon->settings->loads;
    size_t n_failed = 0;
    for (size_t i = 0; i < loads->n_items; i++)
        if (load_file(daemon->engine, loads->items[i]) != STATUS_OK) {
            log_error("%s; keeping the old filter", status_message());
            n_failed++;
        }
    if (daemon->metrics)
        metrics_note_reload(daemon->metrics, n_failed);
    log_info("reloaded %zu of %zu files", loads->n_items - n_failed, loads->n_items);
    return n_failed;
}

static bool probe_server(void *server, unsigned timeout_ms)
{
    return server_responsive(server, timeout_ms);
}

static enum status serve_until_stopped(struct daemon *daemon)
{
    struct short_text endpoint =
        endpoint_text(daemon->settings->server.bind, server_port(daemon->server));
    char state[sizeof endpoint.text + 64];
    snprintf(state, sizeof state, "listening on %s", endpoint.text);
    supervisor_ready(daemon->supervisor, state, probe_server, daemon->server);
    log_info("%s", state);

    enum supervisor_request request;
    while ((request = supervisor_wait(daemon->supervisor)) == SUPERVISOR_RELOAD) {
        size_t n_failed = reload(daemon);
        snprintf(state, sizeof state, "listening on %s%s", endpoint.text,
                 n_failed ? "; the last reload failed" : "");
        supervisor_ready(daemon->supervisor, state, probe_server, daemon->server);
    }
    log_info("stopping");
    return request == SUPERVISOR_STOP ? STATUS_OK : fail_with(STATUS_GPU, "stopped by a GPU fault");
}

/* Returns the first failure, be it `status` or its own. */
static enum status stop(struct daemon *daemon, enum status status)
{
    char cause[STATUS_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", status_message());
    metrics_stop(daemon->metrics);
    if (daemon->server)
        server_stop(daemon->server);
    enum status closed = daemon->engine ? engine_close(daemon->engine) : STATUS_OK;
    supervisor_free(daemon->supervisor);
    return status == STATUS_OK ? closed : fail_with(status, "%s", cause);
}

enum status serve_run(struct invocation *call)
{
    struct daemon daemon = {.settings = call->settings};
    enum status status = check_settings(call);
    if (status == STATUS_OK)
        status = supervisor_start(&daemon.supervisor);
    if (status != STATUS_OK)
        return status;
    status = start(&daemon, option_given(call, "metrics-port"));
    if (status == STATUS_OK)
        status = serve_until_stopped(&daemon);
    return stop(&daemon, status);
}
