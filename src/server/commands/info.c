/* info.c: INFO, in Redis's sections. The numbers come from figures.c, and the words from here. */
#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

#include "replication/report.h"
#include "server/commands/call.h"
#include "server/figures.h"

struct report {
    struct buffer lines;
    struct server *server;
    struct engine_stats stats;
    const char *section;
};

/* Messages may quote a path, which must not start a line of its own. */
static void add_line(struct report *report, const char *name, const char *text)
{
    buffer_printf(&report->lines, "%s:%.*s\r\n", name, (int)strcspn(text, "\r\n"), text);
}

static void add_number(struct report *report, const char *name, uint64_t value)
{
    buffer_printf(&report->lines, "%s:%" PRIu64 "\r\n", name, value);
}

/* Sentinel tells a restart by it. Constant once main() starts. */
static uint32_t run_id[5];

__attribute__((constructor)) static void draw_run_id(void)
{
    if (getentropy(run_id, sizeof run_id) != 0)
        run_id[0] = (uint32_t)getpid();
}

static void add_server(struct report *report)
{
    add_line(report, "filterd_version", FILTERD_VERSION);
    add_line(report, "redis_version", COMPATIBLE_REDIS_VERSION);
    add_line(report, "redis_mode", "standalone");
    add_number(report, "arch_bits", 8 * sizeof(void *));
    add_number(report, "process_id", (uint64_t)getpid());
    buffer_printf(&report->lines, "run_id:%08x%08x%08x%08x%08x\r\n", run_id[0], run_id[1],
                  run_id[2], run_id[3], run_id[4]);
    add_number(report, "tcp_port", server_port(report->server));
}

static void add_memory(struct report *report)
{
    struct short_text size = text_size(report->stats.used_memory_bytes);
    char *space = strchr(size.text, ' ');
    space[0] = space[1]; /* "1.50 GiB" is Redis's "1.50G" */
    space[1] = '\0';
    add_line(report, "used_memory_human", size.text);
    add_line(report, "maxmemory_policy", "noeviction");
}

static void add_persistence(struct report *report)
{
    const struct engine_stats *stats = &report->stats;
    add_number(report, "loading", 0);
    add_line(report, "rdb_last_bgsave_status", stats->store.last_snapshot_failed ? "err" : "ok");
    add_line(report, "aof_last_write_status", stats->writes_failed ? "err" : "ok");
    if (stats->writes_failed)
        add_line(report, "write_failure", stats->write_failure);
}

static void add_link(struct report *report, const struct replication_report *node)
{
    bool is_up = node->link == LINK_UP;
    add_line(report, "master_host", node->primary.host);
    add_number(report, "master_port", node->primary.port);
    add_line(report, "master_link_status", is_up ? "up" : "down");
    add_number(report, "master_last_io_seconds_ago", node->silent_ms / 1000);
    /* Sentinel never promotes one whose link was down for long, even if no other is left. With
     * --min-replicas any will do, since it first takes what it lacks from a sibling. */
    if (!is_up && node->min_replicas == 0)
        add_number(report, "master_link_down_since_seconds", node->silent_ms / 1000);
    add_number(report, "slave_repl_offset", node->position);
    add_number(report, "slave_priority", node->priority);
}

static void add_replication(struct report *report)
{
    struct replication_report node;
    replication_report(server_replication(report->server), &node);
    add_line(report, "role", node.is_replica ? "slave" : "master");
    if (node.is_replica)
        add_link(report, &node);
    for (size_t i = 0; i < node.n_replicas; i++) {
        const struct replica_report *replica = &node.replicas[i];
        buffer_printf(&report->lines,
                      "slave%zu:ip=%s,port=%u,state=%s,offset=%" PRIu64 ",lag=%" PRIu64
                      ",in_step=%d\r\n",
                      i, replica->address.host, replica->address.port,
                      replica->is_copying ? "send_bulk" : "online", replica->position,
                      replica->silent_ms / 1000, replica->is_in_step);
    }
    if (node.problem[0])
        add_line(report, "replication_problem", node.problem);
}

static void add_gpu(struct report *report)
{
    const struct engine_stats *stats = &report->stats;
    add_line(report, "gpu_state", !stats->has_gpu ? "none" : stats->gpu.faulted ? "faulted" : "ok");
    if (stats->has_gpu)
        add_line(report, "gpu_name", stats->gpu.device_name);
    if (stats->gpu.faulted)
        add_line(report, "gpu_fault", stats->gpu.fault);
}

static void add_modules(struct report *report)
{
    buffer_printf(&report->lines, "module:name=bf,ver=%d\r\n", COMPATIBLE_BLOOM_VERSION);
}

static void add_keyspace(struct report *report)
{
    if (report->stats.n_filters > 0)
        buffer_printf(&report->lines, "db0:keys=%" PRIu64 ",expires=%" PRIu64 ",avg_ttl=0\r\n",
                      report->stats.n_filters, report->stats.n_expiring);
}

static const struct {
    const char *name;
    void (*add_words)(struct report *report); /* any of these may be NULL */
    const char *fixed_lines;
    void (*add_last_words)(struct report *report); /* after the figures */
} sections[] = {
    {"Server", .add_words = add_server},
    {"Clients", .fixed_lines = "blocked_clients:0\r\n"},
    /* redis-cli takes the first field whose name starts with "used_memory". */
    {"Memory", .add_last_words = add_memory},
    {"Persistence", .add_words = add_persistence},
    {"Stats", .add_words = NULL},
    {"Replication", .add_words = add_replication},
    {"GPU", .add_words = add_gpu},
    {"Modules", .add_words = add_modules},
    {"Cluster", .fixed_lines = "cluster_enabled:0\r\n"},
    {"Keyspace", .add_words = add_keyspace},
};

static bool is_asked_for(const struct call *call, const char *section)
{
    for (size_t i = 1; i < call->n_args; i++) {
        struct bytes word = call->args[i];
        if (bytes_is_word(word, section) || bytes_is_word(word, "all") ||
            bytes_is_word(word, "default") || bytes_is_word(word, "everything"))
            return true;
    }
    return call->n_args == 1;
}

static void add_figure(void *context, const struct figure *figure)
{
    struct report *report = context;
    if (strcmp(figure->section, report->section) == 0)
        add_number(report, figure->info_name, figure->value);
}

static void run_info(struct call *call)
{
    struct report report = {.lines = call_buffer(call), .server = call->session->server};
    engine_stats(call->access.engine, &report.stats);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (!is_asked_for(call, sections[i].name))
            continue;
        buffer_printf(&report.lines, "%s# %s\r\n", report.section ? "\r\n" : "", sections[i].name);
        report.section = sections[i].name;
        if (sections[i].add_words)
            sections[i].add_words(&report);
        if (sections[i].fixed_lines)
            buffer_printf(&report.lines, "%s", sections[i].fixed_lines);
        figures_each(report.server, call->access.engine, add_figure, &report);
        if (sections[i].add_last_words)
            sections[i].add_last_words(&report);
    }
    reply_report(call, &report.lines);
}

const struct command info_commands[] = {
    {"INFO", run_info, 0, ARGS_ANY, CMD_LOOKUP, .usage = "[section ...]",
     .summary = "Describes the daemon."},
    {0},
};
