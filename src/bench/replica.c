/* replica.c: the primary is in this process, so its report says how the replica is doing. */
#include "bench/replica.h"

#include <uv.h>

#include "base/clock.h"
#include "replication/report.h"
#include "server/server.h"

enum { MAX_ABSENT_S = 30, MAX_COPY_S = 3600 };

enum status replica_start(struct bench_replica *replica, const struct stage *stage, double *copy_s)
{
    replica->cell = (struct cell){.engine = ENGINE_CPU, .fsync = stage->cell.fsync};
    replica->daemon =
        (struct daemon){stage->setup, &replica->cell, .primary_port = server_port(stage->server)};
    enum status status = daemon_start(&replica->daemon);
    uint64_t start_ns = clock_monotonic_ns();
    for (struct replication_report primary = {0}; status == STATUS_OK && primary.n_in_step == 0;) {
        uv_sleep(1);
        replication_report(server_replication(stage->server), &primary);
        *copy_s = (double)(clock_monotonic_ns() - start_ns) / 1e9;
        if (*stage->setup->interrupted ||
            *copy_s > (primary.n_replicas ? MAX_COPY_S : MAX_ABSENT_S))
            status = fail_with(STATUS_SERVER, "the replica did not catch up");
    }
    return status;
}

enum status replica_check(const struct stage *stage)
{
    struct replication_report primary;
    replication_report(server_replication(stage->server), &primary);
    return primary.n_dropped ? fail_with(STATUS_SERVER, "the replica fell out of step") : STATUS_OK;
}
