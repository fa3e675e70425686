/* serve_options.c: the declaration of `filterd serve`. */
#include "cli/serve_options.h"

#include <assert.h>
#include <limits.h>

#include "proto/port.h"

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
#define SETTINGS struct serve_settings

static_assert(SERVER_DEFAULT_MAX_REQUEST_BYTES / MiB == 256, "--max-request-size says so");

static const struct option_spec general_options[] = {
    {"config", 'c', OPTION_PATH(SETTINGS, config_file),
     .help = "Read settings from this file of name = value lines. A flag overrides the file."},
    {"port", 'p', OPTION_COUNT(SETTINGS, server.port), .value_name = "PORT",
     .default_value = TEXT_OF(PORT_DEFAULT),
     .help = "TCP port for clients. 0 picks a free one, which the log names."},
    {"bind", 0, OPTION_TEXT(SETTINGS, server.bind), .value_name = "ADDRESS",
     .default_value = SERVER_DEFAULT_BIND,
     .help = "Address to listen on. Any but loopback needs --password-file or --tls-client-ca."},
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
    {"salvage", 0, OPTION_FLAG(SETTINGS, engine.salvages),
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
     .default_help = "64MiB",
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
     .help = "Speak TLS only, with this PEM certificate chain."},
    {"tls-key", 0, OPTION_PATH(SETTINGS, server.tls_key_file),
     .help = "The PEM private key of that certificate."},
    {"tls-client-ca", 0, OPTION_PATH(SETTINGS, server.tls_client_ca_file),
     .help = "Require a client certificate signed by an authority in this PEM file."},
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
               {"Metrics", metrics_options, 0}},
    .settings_bytes = sizeof(SETTINGS),
    .run = serve_run,
};
