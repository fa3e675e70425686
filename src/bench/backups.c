/* backups.c: the rate of backups, less the time to delete them. */
#include "bench/backups.h"

#include "base/clock.h"
#include "replication/backup_fetch.h"

struct lap {
    uint64_t until_ns, at_ns, size_bytes;
};

static void note_progress(void *context, uint64_t size_bytes)
{
    struct lap *lap = context;
    if (lap->at_ns < lap->until_ns || lap->size_bytes == 0)
        *lap = (struct lap){lap->until_ns, clock_monotonic_ns(), size_bytes};
}

enum status backups_run(struct stage *stage, uint64_t duration_ns, double *bytes_per_s)
{
    struct filterd_client *client = NULL;
    struct filterd_client_options options = {.host = stage->target.socket_path,
                                             .port = stage->target.ports[0],
                                             .tls_ca_file = stage->target.tls_ca_file};
    enum status status = (enum status)filterd_client_connect(&options, &client);
    uint64_t until_ns = clock_monotonic_ns() + duration_ns, spent_ns = 0, size_bytes = 0;
    while (status == STATUS_OK && (size_bytes == 0 || clock_monotonic_ns() < until_ns)) {
        struct scratch_path copy = scratch_file(&stage->scratch, "backup");
        struct lap lap = {.until_ns = until_ns};
        uint64_t start_ns = clock_monotonic_ns();
        status =
            backup_fetch(client, copy.text, false, note_progress, &lap, &(struct backup_point){0});
        spent_ns += max_u64(lap.at_ns, min_u64(clock_monotonic_ns(), until_ns)) - start_ns;
        size_bytes += lap.size_bytes;
        scratch_remove(&copy);
    }
    filterd_client_close(client);
    *bytes_per_s = (double)size_bytes * 1e9 / (double)spent_ns;
    return status;
}
