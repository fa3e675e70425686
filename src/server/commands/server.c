/* server.c: commands on the daemon as a whole: snapshots, settings, the clock, the self-test. */

#include "base/clock.h"
#include "gpu/selftest/selftest.h"
#include "server/commands/call.h"
#include "server/commands/glob.h"

static void run_save(struct call *call)
{
    reply_ok_or_failure(call, engine_request_save(&call->access));
}

static void run_bgsave(struct call *call)
{
    if (call->n_args == 2 && !bytes_is_word(call->args[1], "SCHEDULE")) {
        reply_syntax_error(call);
        return;
    }
    enum status status = engine_save_in_background(call->access.engine);
    if (status == STATUS_OK)
        resp_simple(&call->reply, "Background saving started");
    else if (status == STATUS_BUSY)
        resp_error(&call->reply, "ERR Background save already in progress");
    else
        reply_failure(call, status);
}

static void run_lastsave(struct call *call)
{
    struct engine_stats stats;
    engine_stats(call->access.engine, &stats);
    resp_integer(&call->reply, stats.store.last_snapshot_unix_ms / 1000);
}

static void run_time(struct call *call)
{
    uint64_t now_ms = (uint64_t)clock_unix_ms();
    resp_array(&call->reply, 2);
    reply_text(call, text_decimal(now_ms / 1000).text);
    reply_text(call, text_decimal(now_ms % 1000 * 1000).text);
}

static bool is_asked_for(const struct call *call, const char *setting)
{
    for (size_t i = 2; i < call->n_args; i++) {
        if (bytes_is_word(call->args[i], setting) || glob_matches(call->args[i], bytes_of(setting)))
            return true;
    }
    return false;
}

/* The settings that Redis's tools ask for, under Redis's names. */
static void run_config_get(struct call *call)
{
    static const char *const fsync_names[] = {
        [FSYNC_ALWAYS] = "always", [FSYNC_EVERYSEC] = "everysec", [FSYNC_NO] = "no"};
    for (size_t i = 2; i < call->n_args; i++) {
        if (glob_check(call->args[i]) != STATUS_OK) {
            reply_failure(call, STATUS_INVALID);
            return;
        }
    }
    struct engine_stats data;
    engine_stats(call->access.engine, &data);
    struct server_stats net;
    server_stats(call->session->server, &net);
    struct {
        const char *name;
        const char *text; /* NULL for a number */
        uint64_t number;
        bool is_asked_for;
    } settings[] = {
        {"appendfsync", .text = data.durable ? fsync_names[data.fsync] : "no"},
        {"appendonly", .text = data.durable ? "yes" : "no"},
        {"cluster-enabled", .text = "no"},
        {"databases", .number = 1},
        {"io-threads", .number = net.n_threads},
        {"maxclients", .number = net.max_connections},
        {"maxmemory", .number = data.max_memory_bytes},
        {"maxmemory-policy", .text = "noeviction"},
        {"port", .number = server_port(call->session->server)},
        {"proto-max-bulk-len", .number = call->session->max_request_bytes},
        {"save", .text = ""},
        {"timeout", .number = 0},
    };
    size_t n_asked_for = 0;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        n_asked_for += settings[i].is_asked_for = is_asked_for(call, settings[i].name);
    resp_map(&call->reply, n_asked_for);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!settings[i].is_asked_for)
            continue;
        struct short_text number = text_decimal(settings[i].number);
        reply_field(call, settings[i].name, settings[i].text ? settings[i].text : number.text);
    }
}

static void run_config_set(struct call *call)
{
    resp_error(&call->reply, "ERR CONFIG SET is not supported: settings are flags of filterd "
                             "serve, or lines of its config file");
}

/* Sentinel sends it after a change of role, which REPLICAOF has already stored. */
static void run_config_rewrite(struct call *call)
{
    resp_simple(&call->reply, "OK");
}

static void run_selftest(struct call *call)
{
    /* It sizes its work to the card's free memory, so two at once could each take all of it. */
    static atomic_flag is_running = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&is_running)) {
        resp_error(&call->reply, "ERR a self-test is already running");
        return;
    }
    const struct gpu_options *options = engine_gpu_options(call->access.engine);
    struct buffer report = call_buffer(call);
    gpu_selftest(options->device, options->memory, &report);
    atomic_flag_clear(&is_running);
    reply_report(call, &report);
}

static const struct command config_subcommands[] = {
    {"CONFIG|GET", run_config_get, 2, ARGS_ANY, .usage = "pattern [pattern ...]",
     .summary = "Gives settings, under Redis's names."},
    {"CONFIG|SET", run_config_set, 3, ARGS_ANY, .summary = "Not supported."},
    {"CONFIG|REWRITE", run_config_rewrite, 1, 1, .summary = "Does nothing: the role is stored."},
    HELP_ROW("CONFIG"),
    {0},
};

const struct command server_commands[] = {
    {"SAVE", run_save, 0, 0, CMD_NO_MULTI, .summary = "Takes a snapshot, and waits for it."},
    {"BGSAVE", run_bgsave, 0, 1, .usage = "[SCHEDULE]", .summary = "Starts a snapshot."},
    {"LASTSAVE", run_lastsave, 0, 0, CMD_LOOKUP,
     .summary = "Gives the Unix time of the last snapshot."},
    {"TIME", run_time, 0, 0, CMD_LOOKUP, .summary = "Gives the Unix time, and its microseconds."},
    {"CONFIG", NULL, 1, ARGS_ANY, .summary = "Shows settings.", .subcommands = config_subcommands},
    {"FD.SELFTEST", run_selftest, 0, 0, CMD_SLOW | CMD_NO_MULTI,
     .summary = "Checks the GPU against the CPU, and gives the report."},
    {0},
};
