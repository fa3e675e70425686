/* serve.c: the daemon's life. Whatever can be refused quickly is tried before the long loads. */
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/remote.h"
#include "cli/subcommand.h"
#include "cli/supervisor.h"
#include "proto/port.h"
#include "replication/stored_role.h"
#include "server/metrics.h"

struct serve_settings {
    const char *config_file;
    struct text_list loads; /* NAME=FILE */
    const char *replicaof, *socket_mode;
    uint64_t restore_timeout_s;
    struct server_options server;
    struct engine_options engine;
    struct metrics_options metrics;
};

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

static enum status parse_replicaof(struct invocation *call)
{
    struct serve_settings *settings = call->settings;
    char host[NI_MAXHOST];
    uint16_t port;
    if (!settings->replicaof || (remote_split_address(settings->replicaof, host, &port) &&
                                 address_set(&settings->server.replication.primary, host,
                                             strlen(host), port ? port : PORT_DEFAULT)))
        return STATUS_OK;
    return fail_usage(call, "--replicaof takes HOST:PORT with a port from 1 to 65535, not %s",
                      text_quote(bytes_of(settings->replicaof)).text);
}

static enum status parse_socket(struct invocation *call)
{
    struct serve_settings *settings = call->settings;
    struct server_options *server = &settings->server;
    const char *mode = settings->socket_mode;
    unsigned long bits = strtoul(mode, NULL, 8);
    if (mode[strspn(mode, "01234567")] || bits > 0777 || (bits & 0600) != 0600)
        return fail_usage(call, "--unixsocketperm takes an octal mode from 600 to 777, not %s",
                          text_quote(bytes_of(mode)).text);
    server->socket_mode = (unsigned)bits;
    server->no_tcp = server->socket_path && server->port == 0;
    return STATUS_OK;
}

static enum status check_settings(struct invocation *call)
{
    struct serve_settings *settings = call->settings;
    const struct text_list *loads = &settings->loads;
    for (size_t i = 0; i < loads->n_items; i++) {
        struct load load = split_load(loads->items[i]);
        if (load.name.size == 0 || !*load.path)
            return fail_usage(call, "--load: %s is not of the form NAME=FILE",
                              text_quote(bytes_of(loads->items[i])).text);
        for (size_t j = 0; j < i; j++)
            if (bytes_equal(load.name, split_load(loads->items[j]).name))
                return fail_usage(call, "--load: the name %s is given twice",
                                  text_quote(load.name).text);
        file_names_add(&settings->server.replication.files, load.name);
    }
    if (option_given(call, "metrics-bind") && !option_given(call, "metrics-port"))
        return fail_usage(call, "--metrics-bind needs --metrics-port");
    for (size_t i = 0; i < loads->n_items; i++) {
        const char *path = split_load(loads->items[i]).path;
        if (access(path, R_OK) < 0)
            return fail_errno("--load: open %s", path);
    }
    enum status status = parse_socket(call);
    return status == STATUS_OK ? parse_replicaof(call) : status;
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
    settings->engine.starts_following =
        status == STATUS_OK &&
        replication_may_follow(&settings->server.replication, settings->engine.data_dir);
    if (settings->engine.starts_following && settings->server.no_tcp)
        status = fail_with(STATUS_INVALID, SERVER_REPLICATION_NEEDS_TCP);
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
    const struct server_options *options = &daemon->settings->server;
    struct short_text endpoint = endpoint_text(options->bind, server_port(daemon->server));
    if (options->no_tcp)
        endpoint = text_quote(bytes_of(options->socket_path));
    else if (options->socket_path)
        log_info("taking clients at %s too", text_quote(bytes_of(options->socket_path)).text);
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
    struct failure first = {0};
    failure_note(&first, status);
    metrics_stop(daemon->metrics);
    if (daemon->server)
        server_stop(daemon->server);
    if (daemon->engine)
        failure_note(&first, engine_close(daemon->engine));
    supervisor_free(daemon->supervisor);
    return failure_report(&first);
}

static enum status run_serve(struct invocation *call)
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

/* ---- Options ---- */

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
#define SETTINGS struct serve_settings

static_assert(SERVER_DEFAULT_MAX_REQUEST_BYTES / MiB == 256, "--max-request-size says so");

static const struct option_spec general_options[] = {
    {"config", 'c', OPTION_PATH(SETTINGS, config_file), .is_command_line_only = true,
     .help = "Read settings from this file of name = value lines. A flag overrides the file."},
    {"port", 'p', OPTION_COUNT(SETTINGS, server.port), .value_name = "PORT",
     .default_value = TEXT_OF(PORT_DEFAULT),
     .help = "TCP port for clients. 0 picks a free one, which the log names; with --unixsocket, 0 "
             "opens none."},
    {"bind", 0, OPTION_TEXT(SETTINGS, server.bind), .value_name = "ADDRESS",
     .default_value = SERVER_DEFAULT_BIND,
     .help = "Address to listen on. Any but loopback needs --password-file or --tls-client-ca."},
    {"unixsocket", 0, OPTION_PATH(SETTINGS, server.socket_path), .value_name = "PATH",
     .help = "Listen on a Unix socket too. It asks for the same passwords, and has no TLS."},
    {"unixsocketperm", 0, OPTION_TEXT(SETTINGS, socket_mode), .value_name = "MODE",
     .default_value = "600",
     .help = "The socket's permissions, in octal. 660 lets in the daemon's group too."},
    {"threads", 0, OPTION_COUNT(SETTINGS, server.n_threads), .min = 1, .max = 256,
     .default_help = "one for each core that may be used, up to 64",
     .help = "Event loops, which read requests and answer lookups on the CPU."},
    {0},
};

static const struct option_spec storage_options[] = {
    {"data-dir", 'd', OPTION_PATH(SETTINGS, engine.data_dir), .value_name = "DIR",
     .default_help = "none with --load; else $STATE_DIRECTORY, $XDG_STATE_HOME/filterd or "
                     "~/.local/state/filterd",
     .help = "Where the log and the snapshots are kept."},
    {"load", 'l', OPTION_LIST(SETTINGS, loads), .value_name = "NAME=FILE",
     .help = "Serve a filter file, read-only, and read it again on SIGHUP. Without --data-dir, "
             "the daemon then takes no writes and keeps no state."},
    {"fsync", 0, OPTION_CHOICE(SETTINGS, engine.fsync, "always", "everysec", "no"),
     .default_value = "always",
     .help = "When the log is synced: before a write is acknowledged, once a second, or when the "
             "system chooses. With any but always, a crash can lose accepted keys."},
    {"salvage", 0, OPTION_FLAG(SETTINGS, engine.salvages), .is_command_line_only = true,
     .help = "If the data directory is damaged, keep its files aside and start on what is sound. "
             "Lost filters answer with an error until they are dropped or replaced."},
    {"snapshot-log-size", 0, OPTION_SIZE(SETTINGS, engine.snapshot_log_bytes), .min = 1,
     .default_help = "64MiB", .help = "The least size of the log that sets off a snapshot."},
    {0},
};

static const struct option_spec engine_options[] = {
    {"engine", 0, OPTION_CHOICE(SETTINGS, engine.choice, "auto", "cpu", "gpu"),
     .default_value = "auto",
     .help = "What answers lookups. auto sends large batches to the GPU, if there is one, and "
             "the rest to the CPU. gpu refuses to start without a usable card."},
    {"gpu-memory", 0, OPTION_SIZE(SETTINGS, engine.gpu.card_bytes), .min = 1,
     .default_help = "most of what the card has free",
     .help = "Card memory for filters. A filter that does not fit is served through a sieve, or "
             "by the CPU."},
    {"pinned-memory", 0, OPTION_SIZE(SETTINGS, engine.gpu.slab_pool_bytes), .min = MiB,
     .default_help = "96MiB",
     .help = "Pinned host memory for keys on their way to the card. While all of it is in use, "
             "the CPU answers."},
    {0},
};

const struct option_spec device_options[] = {
    {"memory", 0, OPTION_CHOICE(struct gpu_options, memory, "mirror", "managed", "pinned"),
     .default_value = "mirror",
     .help = "Where a filter lives: in host memory with a copy on the card, in CUDA managed "
             "memory, or in host memory that the card reads over the bus."},
    {"device", 0, OPTION_COUNT(struct gpu_options, device), .default_value = "0", .max = INT_MAX,
     .help = "The CUDA device to use."},
    {0},
};

static const struct option_spec limit_options[] = {
    {"max-memory", 0, OPTION_SIZE(SETTINGS, engine.max_memory_bytes), .min = 1,
     .default_help = "80% of the machine's or the cgroup's memory",
     .help = "Host memory for all filters together. Past it, no filter is made or grown."},
    {"max-connections", 0, OPTION_COUNT(SETTINGS, server.max_connections), .min = 1,
     .default_help = TEXT_OF(SERVER_DEFAULT_MAX_CONNECTIONS),
     .help = "Clients at one time. It is kept under the limit on open files."},
    {"max-request-size", 0, OPTION_SIZE(SETTINGS, server.max_request_bytes), .min = KiB,
     .default_help = "256MiB", .help = "The largest request."},
    {"max-buffer-memory", 0, OPTION_SIZE(SETTINGS, server.max_buffer_bytes), .min = MiB,
     .default_help = "an eighth of the machine's memory, up to 4GiB",
     .help = "Memory for the requests and replies of all connections together, and for their large "
             "transactions."},
    {"stall-timeout", 0, OPTION_COUNT(SETTINGS, server.stall_timeout_s), .value_name = "SECONDS",
     .min = 1, .max = 1000000, .default_value = TEXT_OF(SERVER_DEFAULT_STALL_TIMEOUT_S),
     .help = "Close a client that leaves a request unfinished, or does not log in, for this long."},
    {"restore-timeout", 0, OPTION_COUNT(SETTINGS, restore_timeout_s), .value_name = "SECONDS",
     .min = 1, .max = 1000000, .default_help = "300",
     .help = "Give up a push or a restore if its next piece does not arrive for this long."},
    {0},
};

static const struct option_spec access_options[] = {
    {"password-file", 0, OPTION_PATH(SETTINGS, server.password_file),
     .help = "Require AUTH. The file holds the password that allows every command."},
    {"lookup-password-file", 0, OPTION_PATH(SETTINGS, server.lookup_password_file),
     .help = "A file with a second password, which allows lookups only."},
    {"tls-cert", 0, OPTION_PATH(SETTINGS, server.tls_cert_file),
     .help = "Speak only TLS on the TCP port, with this PEM certificate chain."},
    {"tls-key", 0, OPTION_PATH(SETTINGS, server.tls_key_file),
     .help = "The PEM private key of that certificate."},
    {"tls-client-ca", 0, OPTION_PATH(SETTINGS, server.tls_client_ca_file),
     .help = "Require a client certificate signed by an authority in this PEM file."},
    {0},
};

static const struct option_spec replication_options[] = {
    {"replicaof", 0, OPTION_TEXT(SETTINGS, replicaof), .value_name = "HOST:PORT",
     .help = "Become a replica of this server. The role is stored, so a later REPLICAOF holds "
             "until this option changes."},
    {"min-replicas", 0, OPTION_COUNT(SETTINGS, server.replication.min_replicas),
     .max = REPLICATION_MAX_REPLICAS, .default_value = "0",
     .help = "As a primary, answer and acknowledge nothing without this many replicas. Give every "
             "node the same number."},
    {"async-replica", 0, OPTION_FLAG(SETTINGS, server.replication.is_async),
     .help = "As a replica, hold up no write, and answer even when behind. It may then call "
             "accepted keys absent, and promoting it loses them."},
    {"tls-primary-ca", 0, OPTION_PATH(SETTINGS, server.tls_primary_ca_file),
     .default_help = "--tls-client-ca, or else --tls-cert",
     .help = "The PEM authorities that signed the other nodes' certificates."},
    {0},
};

static const struct option_spec metrics_options[] = {
    {"metrics-port", 0, OPTION_COUNT(SETTINGS, metrics.port), .value_name = "PORT",
     .default_help = "off",
     .help = "Serve /metrics and /health over HTTP on this port. 0 picks a free one."},
    {"metrics-bind", 0, OPTION_TEXT(SETTINGS, metrics.bind), .value_name = "ADDRESS",
     .default_value = SERVER_DEFAULT_BIND,
     .help = "Address for that port, which asks for no password and shows filter names."},
    {"metrics-filters", 0, OPTION_COUNT(SETTINGS, metrics.max_filters), .max = 100000,
     .default_value = "1000",
     .help = "How many filters get series of their own. Those nearest their limits come first."},
    {0},
};

const struct subcommand serve_subcommand = {
    .name = "serve",
    .summary = "run the daemon",
    .usage = "[OPTION...]",
    .description =
        "Serves filters over the Redis protocol, in the foreground, and logs to standard error. "
        "SIGTERM and SIGINT stop it once the requests in flight are answered. SIGHUP reads each "
        "--load file again; one that cannot be read leaves its old filter in service.\n"
        "  filterd serve --load words=words.flt\n"
        "  filterd serve --data-dir /srv/filterd --metrics-port 7380",
    .groups = {{"Options", general_options, 0},
               {"Storage", storage_options, 0},
               {"GPU", engine_options, 0},
               {NULL, device_options, offsetof(SETTINGS, engine.gpu)},
               {"Limits", limit_options, 0},
               {"Access", access_options, 0},
               {"Replication", replication_options, 0},
               {"Metrics", metrics_options, 0}},
    .settings_bytes = sizeof(SETTINGS),
    .run = run_serve,
};
