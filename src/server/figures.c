/* figures.c: the table of figures. INFO's names are Redis's where the meaning is the same. */
#include "server/figures.h"

#include <uv.h>

#include "engine/info.h"
#include "replication/report.h"

/* A replica's own, or that of a primary's slowest replica. */
static uint64_t lag_bytes(const struct replication_report *node)
{
    uint64_t least = node->position;
    for (size_t i = 0; i < node->n_replicas; i++)
        if (!node->replicas[i].is_copying)
            least = min_u64(least, node->replicas[i].position);
    return node->is_replica ? node->lag_bytes : node->position - least;
}

void figures_each(struct server *server, struct engine *engine, figure_visit_fn *visit,
                  void *context)
{
    struct server_stats net;
    server_stats(server, &net);
    struct engine_stats data;
    engine_stats(engine, &data);
    struct lookup_stats *lookups = engine_lookup_stats(engine);
    struct replication_report node;
    replication_report(server_replication(server), &node);
    size_t resident_bytes = 0;
    uv_resident_set_memory(&resident_bytes);

    const struct figure figures[] = {
        {"Server", "uptime_in_seconds", "filterd_uptime_seconds", "Time since the start.",
         net.uptime_s},
        {"Server", "threads", "filterd_threads", "Event loops.", net.n_threads},

        {"Clients", "connected_clients", "filterd_connections", "Open connections.",
         net.n_connections},
        {"Clients", "maxclients", "filterd_connections_limit", "Most connections allowed.",
         net.max_connections},

        {"Memory", "used_memory", "filterd_memory_used_bytes", "Host memory held by filters.",
         data.used_memory_bytes},
        {"Memory", "maxmemory", "filterd_memory_limit_bytes", "Most host memory for filters.",
         data.max_memory_bytes},
        {"Memory", "used_memory_rss", "filterd_resident_bytes", "Resident size of the process.",
         resident_bytes},
        {"Memory", "mem_clients_normal", "filterd_buffers_used_bytes",
         "Memory held by requests and replies.", net.buffered_bytes},
        {"Memory", "maxmemory_clients", "filterd_buffers_limit_bytes",
         "Most memory for requests and replies.", net.max_buffer_bytes},

        {"Persistence", "aof_enabled", "filterd_durable", "1 if writes are logged.", data.durable},
        {"Persistence", "read_only", "filterd_read_only", "1 if the daemon takes no writes.",
         data.read_only},
        {"Persistence", "writes_failed", "filterd_writes_failed",
         "1 if writes are refused because the log failed.", data.writes_failed},
        {"Persistence", "disk_full", "filterd_disk_full",
         "1 while writes are refused for lack of space, or soon will be.", data.store.full},
        {"Persistence", "log_bytes", "filterd_log_bytes", "Log that a restart would replay.",
         data.store.log_bytes},
        {"Persistence", "log_unsynced_bytes", "filterd_log_unsynced_bytes",
         "Log that is not yet synced.", data.store.unsynced_bytes},
        {"Persistence", "rdb_bgsave_in_progress", "filterd_snapshot_running",
         "1 while a snapshot is being taken.", data.store.snapshot_running},
        {"Persistence", "last_save_failed", "filterd_snapshot_failed",
         "1 if the last snapshot failed.", data.store.last_snapshot_failed},
        {"Persistence", "rdb_saves", "filterd_snapshots_total", "Snapshots taken.",
         data.store.n_snapshots},
        {"Persistence", "rdb_last_save_time", "filterd_last_snapshot_timestamp_seconds",
         "Unix time of the last snapshot, or else of the start.",
         (uint64_t)data.store.last_snapshot_unix_ms / 1000},

        {"Stats", "filters", "filterd_filters", "Filters held.", data.n_filters},
        {"Stats", "expired_keys", "filterd_filters_expired_total", "Filters dropped by expiry.",
         data.n_expired},
        {"Stats", "total_connections_received", "filterd_connections_accepted_total",
         "Connections accepted.", net.n_accepted},
        {"Stats", "rejected_connections", "filterd_connections_refused_total",
         "Connections refused at the limit.", net.n_refused},
        {"Stats", "total_commands_processed", "filterd_commands_total", "Commands received.",
         net.n_commands},
        {"Stats", "total_protocol_errors", "filterd_protocol_errors_total",
         "Requests that were malformed or too large.", net.n_protocol_errors},
        {"Stats", "acl_access_denied_auth", "filterd_failed_logins_total",
         "Logins with a wrong user or password.", net.n_failed_logins},
        {"Stats", "total_net_input_bytes", "filterd_received_bytes_total", "Bytes from clients.",
         net.received_bytes},
        {"Stats", "total_net_output_bytes", "filterd_sent_bytes_total", "Bytes to clients.",
         net.sent_bytes},
        {"Stats", "keys_cpu", NULL, "Keys looked up by the CPU.", lookups->cpu.keys.sum},
        {"Stats", "keys_gpu", NULL, "Keys looked up by the GPU.", lookups->gpu.keys.sum},

        {"Replication", "is_replica", "filterd_replica", "1 on a replica.", node.is_replica},
        {"Replication", "out_of_step", "filterd_out_of_step",
         "1 while lookups are refused, since an answer could be stale.", !node.answers_lookups},
        {"Replication", "link_up", "filterd_replica_link_up",
         "1 while this replica follows its primary's log.",
         node.is_replica && node.link == LINK_UP},
        {"Replication", "master_sync_in_progress", "filterd_replica_copying",
         "1 while this replica takes a whole copy.", node.is_replica && node.link == LINK_COPYING},
        {"Replication", "connected_slaves", "filterd_replicas", "Replicas connected.",
         node.n_replicas},
        {"Replication", "replicas_in_step", "filterd_replicas_in_step",
         "Replicas that writes wait for.", node.n_in_step},
        {"Replication", "min_replicas", "filterd_replicas_required", "The value of --min-replicas.",
         node.min_replicas},
        {"Replication", "master_repl_offset", "filterd_replication_position_bytes",
         "This node's place in the log.", node.position},
        {"Replication", "lag_bytes", "filterd_replication_lag_bytes",
         "Log that this replica lacks, or that this primary's slowest does.", lag_bytes(&node)},
        {"Replication", "copies_taken", "filterd_replica_copies_total", "Whole copies taken.",
         node.n_copies},
        {"Replication", "links_resumed", "filterd_replica_resumes_total",
         "Links resumed without a new copy.", node.n_resumes},
        {"Replication", "replicas_dropped", "filterd_replicas_dropped_total",
         "Times that writes stopped waiting for a replica.", node.n_dropped},

        {"GPU", "gpu_up", "filterd_gpu_up", "1 if a card is in use.",
         data.has_gpu && !data.gpu.faulted},
        {"GPU", "gpu_faulted", "filterd_gpu_faulted", "1 if the card was given up after a fault.",
         data.gpu.faulted},
        {"GPU", "gpu_launches", "filterd_gpu_launches_total", "Lookup kernels launched.",
         data.gpu.n_launches},
        {"GPU", "gpu_patched_lines", "filterd_gpu_patched_lines_total",
         "Changed 64-byte lines sent to the card.", data.gpu.n_patched_lines},
        {"GPU", "gpu_used_memory", "filterd_gpu_memory_used_bytes", "Card memory held by filters.",
         data.gpu.card_used_bytes},
        {"GPU", "gpu_maxmemory", "filterd_gpu_memory_limit_bytes", "Most card memory for filters.",
         data.gpu.card_limit_bytes},
        {"GPU", "gpu_pinned_memory", "filterd_gpu_pinned_bytes", "Pinned host memory.",
         data.gpu.pinned_bytes},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        visit(context, &figures[i]);
}
