/* check.c: `filterd check`, which verifies a data directory offline. */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/filter_files.h"
#include "cli/subcommand.h"
#include "store/store.h"

static void print_filter(struct bytes name, bool lost, const char *file)
{
    printf("%-5s %s", lost ? "lost" : "sound", text_quote(name).text);
    if (lost && bytes_equal(name, bytes_of(STORE_UNKNOWN_NAMES)))
        printf(": damage may hide any name that is not listed");
    else if (lost && file)
        printf(": %s may lack its latest writes", file);
    putchar('\n');
}

static enum status run_check(struct invocation *call)
{
    const char *path = call->arguments.items[0];
    struct store_report report = {.visit = print_filter};
    enum status status = store_check(path, filter_files_memory(), &report);
    if (status != STATUS_OK)
        return status;
    if (report.is_damaged)
        return fail_with(STATUS_DAMAGED,
                         "%s is damaged: %" PRIu64 " sound, %" PRIu64
                         " lost. Restore a backup, or start with `filterd serve --salvage`",
                         path, report.n_filters, report.n_lost);
    printf("%s is sound: %" PRIu64 " filter%s, and %s of log since the last snapshot\n", path,
           report.n_filters, report.n_filters == 1 ? "" : "s", text_size(report.log_bytes).text);
    if (report.torn_bytes > 0)
        printf("the log has a torn tail of %" PRIu64
               " bytes, never synced, which the next start will cut\n",
               report.torn_bytes);
    return STATUS_OK;
}

const struct subcommand check_subcommand = {
    .name = "check",
    .summary = "verify a data directory",
    .usage = "DIR",
    .description = "Reads the snapshot and replays the log in memory, as a start would, and "
                   "changes nothing. Names the file and offset of any damage, lists the filters "
                   "that are sound and lost, and then exits with 1. No daemon may be using DIR.",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_check,
};
