# For `promtool test rules`: each alert fires for its cause, and for nothing that resembles it.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'filterd_filter_estimated_error_ratio{filter="past"}', values: 0.02x20}
      - {series: 'filterd_filter_target_error_ratio{filter="past"}', values: 0.01x20}
      - {series: 'filterd_filter_keys{filter="past"}', values: 1+1x20}

      - {series: 'filterd_filter_estimated_error_ratio{filter="near"}', values: 0.009x20}
      - {series: 'filterd_filter_target_error_ratio{filter="near"}', values: 0.01x20}
      - {series: 'filterd_filter_keys{filter="near"}', values: 1+1x20}
      - {series: 'filterd_filter_fill_ratio{filter="near"}', values: 0.95x20}
      - {series: 'filterd_filter_growable{filter="near"}', values: 1x20}
      - {series: 'filterd_filter_info{filter="near",read_only="0"}', values: 1x20}

      - {series: 'filterd_filter_estimated_error_ratio{filter="full"}', values: 0.005x20}
      - {series: 'filterd_filter_target_error_ratio{filter="full"}', values: 0.01x20}
      - {series: 'filterd_filter_keys{filter="full"}', values: 1+1x20}
      - {series: 'filterd_filter_fill_ratio{filter="full"}', values: 0.95x20}
      - {series: 'filterd_filter_growable{filter="full"}', values: 0x20}

      - {series: 'filterd_filter_estimated_error_ratio{filter="still"}', values: 0.009x20}
      - {series: 'filterd_filter_target_error_ratio{filter="still"}', values: 0.01x20}
      - {series: 'filterd_filter_keys{filter="still"}', values: 9x20}
      - {series: 'filterd_filter_fill_ratio{filter="still"}', values: 1x20}
      - {series: 'filterd_filter_growable{filter="still"}', values: 0x20}

      - {series: 'filterd_filter_estimated_error_ratio{filter="reloaded"}', values: 0.009x20}
      - {series: 'filterd_filter_target_error_ratio{filter="reloaded"}', values: 0.01x20}
      - {series: 'filterd_filter_keys{filter="reloaded"}', values: 5x3 9x16}
      - {series: 'filterd_filter_fill_ratio{filter="reloaded"}', values: 1x20}
      - {series: 'filterd_filter_growable{filter="reloaded"}', values: 0x20}
      - {series: 'filterd_filter_info{filter="reloaded",read_only="1"}', values: 1x20}

      - {series: 'filterd_replica{instance="alone"}', values: 0x20}
      - {series: 'filterd_out_of_step{instance="alone"}', values: 0x5 1x15}
      - {series: 'filterd_replica_link_up{instance="alone"}', values: 0x20}
      - {series: 'filterd_replica_copying{instance="alone"}', values: 0x20}

      - {series: 'filterd_replica{instance="cut"}', values: 1x20}
      - {series: 'filterd_out_of_step{instance="cut"}', values: 0x5 1x15}
      - {series: 'filterd_replica_link_up{instance="cut"}', values: 1x5 0x15}
      - {series: 'filterd_replica_copying{instance="cut"}', values: 0x20}

      - {series: 'filterd_replica{instance="copying"}', values: 1x20}
      - {series: 'filterd_out_of_step{instance="copying"}', values: 0x14 1x5}
      - {series: 'filterd_replica_link_up{instance="copying"}', values: 1x14 0x5}
      - {series: 'filterd_replica_copying{instance="copying"}', values: 0x14 1x5}

      - {series: 'filterd_replica{instance="busy"}', values: 0x20}
      - {series: 'filterd_replication_lag_bytes{instance="busy"}', values: 4096x5 60000000x15}
      - {series: 'filterd_replicas_dropped_total{instance="busy"}', values: 0x5 1+1x15}

      - {series: 'filterd_replicas_dropped_total{instance="calm"}', values: 0x14 1x5}

      - {series: 'up{job="filterd"}', values: 1x5 0x15}
      - {series: 'up{job="other"}', values: 0x20}
      - {series: filterd_writes_failed, values: 0x5 1x15}
      - {series: filterd_log_unsynced_bytes, values: 4096x5 60000000x15}
      - {series: filterd_disk_full, values: 0x5 1x15}
      - {series: filterd_filters_lost, values: 0x5 1x15}
      - {series: filterd_log_bytes, values: 60000000x5 2000000000x15}
      - {series: 'filterd_log_bytes{instance="large"}', values: 9000000000x20}
      - {series: 'filterd_memory_used_bytes{instance="large"}', values: 8000000000x20}
      - {series: filterd_snapshot_failed, values: 0x5 1x15}
      - {series: filterd_stale_files, values: 0x5 2x15}
      - {series: filterd_gpu_faulted, values: 0x5 1x15}
      - {series: filterd_memory_used_bytes, values: 80x5 95x15}
      - {series: filterd_memory_limit_bytes, values: 100x20}
      - {series: filterd_connections_refused_total, values: 3x5 4+1x15}
    promql_expr_test:
      - expr: ALERTS{filter=""}
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, filter) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FilterdFilterPastRate",filter="past"}', value: 1}
          - {labels: '{alertname="FilterdFilterNearRate",filter="near"}', value: 1}
          - {labels: '{alertname="FilterdFilterNearlyFull",filter="full"}', value: 1}
          - {labels: '{alertname="FilterdDown"}', value: 1}
          - {labels: '{alertname="FilterdWritesRefused"}', value: 1}
          - {labels: '{alertname="FilterdDiskFull"}', value: 1}
          - {labels: '{alertname="FilterdFiltersLost"}', value: 1}
          - {labels: '{alertname="FilterdLogLarge"}', value: 1}
          - {labels: '{alertname="FilterdLogLagging"}', value: 1}
          - {labels: '{alertname="FilterdSnapshotFailing"}', value: 1}
          - {labels: '{alertname="FilterdReplicasMissing"}', value: 1}
          - {labels: '{alertname="FilterdReplicaLinkDown"}', value: 1}
          - {labels: '{alertname="FilterdReplicaOutOfStep"}', value: 1}
          - {labels: '{alertname="FilterdReplicaLagging"}', value: 1}
          - {labels: '{alertname="FilterdReplicaFlapping"}', value: 1}
          - {labels: '{alertname="FilterdReloadFailed"}', value: 1}
          - {labels: '{alertname="FilterdGpuFaulted"}', value: 1}
          - {labels: '{alertname="FilterdMemoryNearLimit"}', value: 1}
          - {labels: '{alertname="FilterdConnectionsRefused"}', value: 1}
