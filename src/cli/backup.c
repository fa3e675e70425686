/* backup.c: `filterd backup`, a running server to a data directory. */
#include <inttypes.h>

#include "base/log.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "replication/backup_fetch.h"

static void show(void *progress, uint64_t size_bytes)
{
    progress_show(progress, size_bytes, 0, 0);
}

static enum status run_backup(struct invocation *call)
{
    const char *path = call->arguments.items[0];
    struct filterd_client *client = NULL;
    struct backup_point point;
    struct progress progress = progress_start("copying");
    enum status status = backup_prepare(path);
    if (status == STATUS_OK)
        status = remote_open(call->settings, call, &client);
    if (status == STATUS_OK)
        status = backup_fetch(client, path, false, show, &progress, &point);
    progress_end(&progress);
    filterd_client_close(client);
    if (status != STATUS_OK)
        return status;
    log_info("backed up %" PRIu64 " filter%s to %s: %s", point.n_filters,
             point.n_filters == 1 ? "" : "s", path, text_size(point.size_bytes).text);
    if (point.n_lost > 0)
        log_warning("%" PRIu64 " more had been lost to damage, and are lost in the backup too",
                    point.n_lost);
    return STATUS_OK;
}

const struct subcommand backup_subcommand = {
    .name = "backup",
    .summary = "copy a running server to a data directory",
    .usage = "--server HOST:PORT DIR [OPTION...]",
    .description =
        "Copies the server's data directory as it was when the backup began, while writes go on. "
        "DIR must be new or hold no data, and `serve --data-dir` starts from it. Filters that are "
        "served with --load stay in their own files, and are not copied.\n"
        "  filterd backup --server localhost:7379 /backups/monday",
    .groups = {{"Server", remote_options, 0}},
    .settings_bytes = sizeof(struct remote_settings),
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_backup,
};
