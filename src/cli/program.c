/* program.c: finds the subcommand, runs it, and turns the outcome into an exit status. */
#include "cli/program.h"

#include <fcntl.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "cli/help.h"
#include "cli/invocation.h"
#include "gpu/selftest/selftest.h"

/* In the order that --help lists them. */
static const struct subcommand *const subcommands[] = {
    &build_subcommand,  &query_subcommand,  &add_subcommand,   &dedup_subcommand, &info_subcommand,
    &plan_subcommand,   &merge_subcommand,  &serve_subcommand, &push_subcommand,  &pull_subcommand,
    &import_subcommand, &backup_subcommand, &check_subcommand, &bench_subcommand, NULL,
};

struct program_settings {
    bool version, selftest;
    struct gpu_options gpu;
};

static enum status run_selftest(const struct gpu_options *gpu)
{
    struct buffer report = {0};
    struct selftest_totals totals = gpu_selftest(gpu->device, gpu->memory, &report);
    if (report.size > 0)
        fwrite(report.data, 1, report.size, stdout);
    fflush(stdout);
    bool is_cut = report.failed;
    buffer_free(&report);
    if (totals.n_failed > 0)
        return fail_with(STATUS_GPU, "the self-test failed");
    return is_cut ? fail_no_memory() : STATUS_OK;
}

static enum status run_program(struct invocation *call)
{
    const struct program_settings *settings = call->settings;
    if (settings->version) {
        puts("filterd " FILTERD_VERSION);
        return STATUS_OK;
    }
    return settings->selftest ? run_selftest(&settings->gpu)
                              : fail_usage(call, "no command was given");
}

static const struct option_spec program_options[] = {
    {"version", 'V', OPTION_FLAG(struct program_settings, version), .help = "Print the version."},
    {"selftest", 0, OPTION_FLAG(struct program_settings, selftest),
     .help = "Describe each GPU, check one against the CPU, and exit with 1 if a check fails. "
             "Without a card, it says why and checks only the CPU."},
    {0},
};

const struct subcommand program_subcommand = {
    .name = "",
    .summary = "build and serve Bloom, cuckoo and static filters",
    .usage = "COMMAND [OPTION...] [ARGUMENT...]\nCOMMAND --help\n--selftest [OPTION...]\n"
             "--version",
    .description =
        "filterd holds large Bloom, cuckoo and static filters and answers batches of lookups "
        "over the Redis protocol, from a GPU where there is one. A key that it accepted "
        "is never reported absent.\n"
        "Numbers may be typed as 1000, 1e9 or 2G. Sizes may be typed as 8GiB or 8G "
        "(powers of 1024), or as 8GB (powers of 1000).",
    .groups = {{"Options", program_options, 0},
               {"Self-test", device_options, offsetof(struct program_settings, gpu)}},
    .subcommands = subcommands,
    .settings_bytes = sizeof(struct program_settings),
    .run = run_program,
};

static const struct subcommand *find_subcommand(const char *name)
{
    const char *names[COUNT_OF(subcommands)] = {0};
    size_t i = 0;
    for (; subcommands[i]; i++) {
        if (strcmp(subcommands[i]->name, name) == 0)
            return subcommands[i];
        names[i] = subcommands[i]->name;
    }
    status_describe("unknown command %s%s", text_quote(bytes_of(name)).text,
                    suggest_name(name, "", names, i).text);
    return NULL;
}

static int report_misuse(const struct subcommand *subcommand)
{
    log_error("%s", status_message());
    fprintf(stderr, "Try '%s --help'.\n", help_command(subcommand).text);
    return EXIT_USAGE;
}

static enum status flush_output(void)
{
    if (fflush(stdout) != 0)
        return fail_errno("write to standard output");
    return ferror(stdout) ? fail_with(STATUS_IO, "a write to standard output failed") : STATUS_OK;
}

static int run_subcommand(const struct subcommand *subcommand, int argc, char **argv, bool is_help)
{
    struct invocation call;
    bool wants_help;
    enum status status = invocation_parse(&call, subcommand, argc, argv, &wants_help);
    if (is_help || wants_help) {
        help_print(stdout, subcommand);
        status = STATUS_OK;
    } else if (status == STATUS_OK) {
        status = subcommand->run(&call);
    } else {
        call.misused = status != STATUS_NO_MEMORY;
    }
    if (status == STATUS_OK)
        status = flush_output();

    int exit_code = call.exit_code;
    if (status != STATUS_OK && call.misused) {
        exit_code = report_misuse(subcommand);
    } else if (status != STATUS_OK) {
        log_error("%s", status_message());
        exit_code = subcommand->failure_exit_code ? subcommand->failure_exit_code : EXIT_FAILURE;
    }
    invocation_free(&call);
    return exit_code;
}

/* A filter file or socket that took a closed stream's number would get what is printed. Each
 * stand-in is open the wrong way round, so that using it still fails. */
static void fill_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int program_run(int argc, char **argv)
{
    fill_closed_streams();
    /* OpenMP counts the cores that it may run on, but knows of no CPU quota. */
    omp_set_num_threads((int)thread_cap_to_quota((unsigned)omp_get_max_threads()));
    if (argc < 2) {
        help_print(stderr, &program_subcommand);
        return EXIT_USAGE;
    }
    bool is_help = strcmp(argv[1], "help") == 0;
    argc -= is_help;
    argv += is_help;
    if (argc < 2 || argv[1][0] == '-')
        return run_subcommand(&program_subcommand, argc, argv, is_help);
    const struct subcommand *subcommand = find_subcommand(argv[1]);
    return subcommand ? run_subcommand(subcommand, argc - 1, argv + 1, is_help)
                      : report_misuse(&program_subcommand);
}
