# Prometheus alert rules for filterd. They expect the scrape job to be named filterd.
groups:
  - name: filterd
    rules:
      - alert: FilterdFilterPastRate
        expr: filterd_filter_estimated_error_ratio > filterd_filter_target_error_ratio
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.filter }} passes more absent keys than its error rate allows. Rebuild it larger."

      # A filter built from a file is sized to end near its rate, so only one that grows is news.
      - alert: FilterdFilterNearRate
        expr: |
          filterd_filter_estimated_error_ratio / filterd_filter_target_error_ratio > 0.8 <= 1
          and delta(filterd_filter_keys[1h]) > 0
          unless on (job, instance, filter) filterd_filter_info{read_only="1"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.filter }} is past 80% of its error rate and still takes keys."

      - alert: FilterdFilterNearlyFull
        expr: |
          filterd_filter_fill_ratio > 0.9
          and filterd_filter_growable == 0
          and delta(filterd_filter_keys[1h]) > 0
          unless on (job, instance, filter) filterd_filter_info{read_only="1"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.filter }} is over 90% full, cannot grow, and will soon refuse keys."

      - alert: FilterdDown
        expr: up{job="filterd"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "filterd is not running, or is still loading."

      - alert: FilterdWritesRefused
        expr: filterd_writes_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "The log cannot be written. Mend the disk and restart filterd."

      - alert: FilterdDiskFull
        expr: filterd_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The data directory's disk is full, so writes are refused. Free some space."

      - alert: FilterdFiltersLost
        expr: filterd_filters_lost > 0
        labels: {severity: critical}
        annotations:
          summary: "Filters were lost to damage, and answer with errors. Replace or drop them."

      # A snapshot is due once the log is as large as the filters.
      - alert: FilterdLogLarge
        expr: filterd_log_bytes > 2 * filterd_memory_used_bytes + 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The log is far larger than the filters: snapshots do not keep up."

      - alert: FilterdLogLagging
        expr: filterd_log_unsynced_bytes > 32 * 2^20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 32 MiB of the log is waiting to be synced."

      - alert: FilterdSnapshotFailing
        expr: filterd_snapshot_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last snapshot failed, so the log keeps growing."

      - alert: FilterdReplicasMissing
        expr: filterd_out_of_step == 1 and filterd_replica == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The primary has fewer replicas than --min-replicas, so it serves nothing."

      - alert: FilterdReplicaLinkDown
        expr: filterd_replica == 1 unless filterd_replica_link_up + filterd_replica_copying > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A replica cannot follow its primary. INFO replication says why."

      - alert: FilterdReplicaOutOfStep
        expr: filterd_out_of_step == 1 and filterd_replica == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica has not caught up, and refuses lookups."

      - alert: FilterdReplicaLagging
        expr: filterd_replication_lag_bytes > 32 * 2^20 and filterd_replica == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica of this primary lacks more than 32 MiB of the log."

      - alert: FilterdReplicaFlapping
        expr: increase(filterd_replicas_dropped_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Replicas keep falling out of step, and hold up writes each time."

      - alert: FilterdReloadFailed
        expr: filterd_stale_files > 0
        labels: {severity: warning}
        annotations:
          summary: "A file could not be read again, so its old filter is still served."

      - alert: FilterdGpuFaulted
        expr: filterd_gpu_faulted == 1
        labels: {severity: warning}
        annotations:
          summary: "The GPU failed. The CPU answers until filterd is restarted."

      - alert: FilterdMemoryNearLimit
        expr: filterd_memory_used_bytes / filterd_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Filters hold over 90% of --max-memory."

      - alert: FilterdConnectionsRefused
        expr: increase(filterd_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients are being refused at --max-connections."
