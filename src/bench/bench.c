/* bench.c: `filterd bench`, from its options to a sweep. */
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/thread.h"
#include "bench/series.h"
#include "cli/subcommand.h"
#include "proto/unix_socket.h"

struct bench_settings {
    struct bench_setup setup;
    enum suite suite;
    struct text_list crosses;
    const char *ports;
    bool as_json;
    const char *axis_lists[N_AXES];
};

#define SETTINGS struct bench_settings

static const struct option_spec options[] = {
    {"suite", 0, OPTION_CHOICE(SETTINGS, suite, SUITE_NAMES),
     .default_help = "quick, unless an axis, --cross or --port is given",
     .help = "A named set of cases: a few seconds' worth, each placement, filters that do not fit "
             "the card, bystanders beside each heavy neighbour, records and conditional adds, runs "
             "of dedup, sequencing reads, or every axis."},
    {"cross", 0, OPTION_LIST(SETTINGS, crosses), .value_name = "'AXIS=A,B ...'",
     .help = "Run every combination of these values."},
    {"seconds", 0, OPTION_REAL(SETTINGS, setup.seconds), .value_name = "S", .default_value = "0.5",
     .help = "How long each case is timed."},
    {"json", 0, OPTION_FLAG(SETTINGS, as_json),
     .help = "Print a JSON document at the end, and the table on standard error."},
    {"no-ceilings", 0, OPTION_FLAG(SETTINGS, setup.no_ceilings),
     .help = "Do not measure what TCP, PCIe, the card and the disk allow."},
    {"port", 'p', OPTION_TEXT(SETTINGS, ports), .value_name = "PORT,...",
     .help = "Load these RESP servers on loopback, all at once, in place of one in this process. "
             "A path names one server's Unix socket. Each gets a temporary filter. The base case "
             "becomes form=multi capacity=1M "
             "batch=1000."},
    {"daemon", 0, OPTION_PATH(SETTINGS, setup.daemon_program), .value_name = "FILE",
     .default_help = "this program", .help = "The filterd for cases with a neighbour or a corpus."},
    {"max-memory", 0, OPTION_SIZE(SETTINGS, setup.max_memory_bytes), .min = 1,
     .default_help = "80% of the machine's", .help = "Skip cases whose filter is larger."},
    {"dir", 0, OPTION_PATH(SETTINGS, setup.dir), .value_name = "DIR",
     .default_help = "$TMPDIR, or /var/tmp",
     .help = "Where temporary files go. This is the disk that --fsync times."},
    {"device", 0, OPTION_COUNT(SETTINGS, setup.device), .default_value = "0", .max = INT_MAX,
     .help = "The CUDA device to use."},
    {0},
};

static volatile sig_atomic_t interrupted;

static void note_interruption(int signal_number)
{
    interrupted = signal_number;
}

/* A first signal lets the run clean up and print what it has; a second ends it. */
static void prepare_process(void)
{
    struct sigaction once = {.sa_handler = note_interruption,
                             .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    signal(SIGPIPE, SIG_IGN);

    struct rlimit files; /* both ends of every connection are here */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static enum status read_ports(const char *list, struct target *remote)
{
    if (unix_socket_is_path(list)) {
        *remote = (struct target){.n_ports = 1, .socket_path = list};
        return STATUS_OK;
    }
    for (;; list++) {
        struct bytes text = {list, strcspn(list, ",")};
        uint64_t port;
        if (!text_to_u64(text, &port) || port == 0 || port > UINT16_MAX)
            return fail_with(STATUS_INVALID, "%s is not a port", text_quote(text).text);
        if (remote->n_ports == TARGET_MAX_PORTS)
            return fail_with(STATUS_INVALID, "that is more than %d ports", TARGET_MAX_PORTS);
        remote->ports[remote->n_ports++] = (uint16_t)port;
        list += text.size;
        if (!*list)
            return STATUS_OK;
    }
}

/* A power of two that this machine fills in seconds, or in a moment for the quick suite. */
static uint64_t default_size_bytes(bool is_quick)
{
    uint64_t most =
        min_u64((is_quick ? 32 : 512) * MiB * thread_usable_cores(), budget_machine_bytes() / 8);
    uint64_t size_bytes = 8 * GiB;
    while (size_bytes > most)
        size_bytes /= 2;
    return size_bytes;
}

/* The first value of each list makes the base case. */
static enum status read_base(const struct bench_settings *settings, bool is_quick,
                             struct cell *base)
{
    enum status status = cell_defaults(default_size_bytes(is_quick), base);
    if (settings->ports) {
        base->form = FORM_MULTI;
        base->size_bytes = 0;
        base->capacity = 1000000;
        base->batch_keys = 1000;
    }
    for (size_t axis = 0; axis < N_AXES && status == STATUS_OK; axis++) {
        const char *list = settings->axis_lists[axis];
        if (list)
            status = cell_set(base, bytes_of(cell_axes[axis].name),
                              (struct bytes){list, strcspn(list, ",")});
    }
    return status;
}

static enum status read_sweep(const struct invocation *call, struct sweep *sweep)
{
    const struct bench_settings *settings = call->settings;
    bool has_axis = false;
    for (size_t axis = 0; axis < N_AXES; axis++)
        has_axis |= settings->axis_lists[axis] != NULL;
    bool has_suite = option_given(call, "suite") ||
                     (!has_axis && settings->crosses.n_items == 0 && !settings->ports);
    enum status status =
        read_base(settings, has_suite && settings->suite == SUITE_QUICK, &sweep->base);

    for (size_t axis = 0; axis < N_AXES && status == STATUS_OK; axis++)
        if (settings->axis_lists[axis] && strchr(settings->axis_lists[axis], ','))
            status = sweep_vary(sweep, cell_axes[axis].name, settings->axis_lists[axis]);
    for (const char *const *line = suite_lines[settings->suite];
         has_suite && *line && status == STATUS_OK; line++)
        status = sweep_cross(sweep, *line);
    for (size_t i = 0; i < settings->crosses.n_items && status == STATUS_OK; i++)
        status = sweep_cross(sweep, settings->crosses.items[i]);
    if (status == STATUS_OK && sweep->n_cells == 0)
        status = sweep_cross(sweep, "");
    if (status == STATUS_OK)
        sweep_order(sweep);
    return status;
}

static enum status run(struct invocation *call)
{
    struct bench_settings *settings = call->settings;
    struct bench_setup *setup = &settings->setup;
    if (!(setup->seconds >= 0.001 && setup->seconds <= 600))
        return fail_usage(call, "--seconds must be from 0.001 to 600");
    const char *temporary = getenv("TMPDIR");
    if (!setup->dir)
        setup->dir = temporary && *temporary ? temporary : "/var/tmp"; /* /tmp is often no disk */
    if (!setup->daemon_program)
        setup->daemon_program = "/proc/self/exe";
    if (!setup->max_memory_bytes)
        setup->max_memory_bytes = budget_default_filter_bytes();
    setup->interrupted = &interrupted;

    struct sweep sweep = {0};
    enum status status = settings->ports ? read_ports(settings->ports, &setup->remote) : STATUS_OK;
    if (status == STATUS_OK)
        status = read_sweep(call, &sweep);
    call->misused = status == STATUS_INVALID;
    if (status != STATUS_OK)
        return status;
    prepare_process();
    return series_run(setup, &sweep, settings->as_json);
}

const struct subcommand bench_subcommand = {
    .name = "bench",
    .summary = "measure rates and latencies beside the machine's ceilings",
    .usage = "[--suite NAME] [--AXIS VALUE,...]... [--cross 'AXIS=VALUE,... ...']...",
    .description =
        "Fills a filter in memory, serves it on loopback, loads it over TCP and checks every "
        "answer that it times. A wrong answer makes the exit status 1.\n"
        "A case is one measurement. Each axis takes a comma list: the first values make the base "
        "case, and the others are tried one at a time.\n"
        " filterd bench --size 1GiB --engine gpu,cpu --batch 131072,1024\n"
        " filterd bench --cross 'engine=cpu,gpu batch=1000,65536' --json",
    .groups = {{"Options", options, 0},
               {"Axes", cell_axis_lists, offsetof(struct bench_settings, axis_lists)}},
    .settings_bytes = sizeof(struct bench_settings),
    .run = run,
};
