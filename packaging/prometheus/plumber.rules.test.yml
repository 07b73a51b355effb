# promtool test rules plumber.rules.test.yml
#
# The tests of quiet services read ALERTS over their whole length, so as to miss no brief alert.
rule_files: [plumber.rules.yml]
evaluation_interval: 5m

tests:
  - name: a steady leak is reported with its rate
    interval: 5m
    input_series:
      - series: plumber_heap_bytes{instance="web1", service="shop", state="leaked"}
        values: 0+10240x96
      - series: plumber_suppressed_bytes{instance="web1", service="shop"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="shop"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="shop", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="shop"}
        values: 1x96
    alert_rule_test:
      - {alertname: PlumberLeakGrowing, eval_time: 3h30m, exp_alerts: []}
      - alertname: PlumberLeakGrowing
        eval_time: 3h35m
        exp_alerts:
          - exp_labels: {instance: web1, service: shop, severity: warning}
            exp_annotations:
              summary: shop on web1 keeps leaking
              description: >-
                It leaks 120kiB an hour.
                plumber_group_bytes says what; `plumber -p PID` shows the blocks.

  - name: failed samples do not put off the alert
    interval: 5m
    input_series:
      - series: plumber_heap_bytes{instance="web1", service="shop", state="leaked"}
        values: 0+10240x38 stale _ 419840+10240x20
      - series: plumber_suppressed_bytes{instance="web1", service="shop"}
        values: 0x38 stale _ 0x20
      - series: plumber_start_time_seconds{instance="web1", service="shop"}
        values: 0x38 stale _ 0x20
      - series: plumber_processes{instance="web1", service="shop", scan="complete"}
        values: 1x61
      - series: plumber_scan_success{instance="web1", service="shop"}
        values: 1x38 0 0 1x20
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberLeakGrowing", alertstate="firing"}[3h35m]))
        eval_time: 3h35m
        exp_samples:
          - {labels: '{service="shop"}', value: 1}

  - name: leaks that do not keep growing are quiet
    interval: 5m
    input_series:
      - series: plumber_heap_bytes{instance="web1", service="at-start-up", state="leaked"}
        values: 0 5000000 9000000x94
      - series: plumber_suppressed_bytes{instance="web1", service="at-start-up"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="at-start-up"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="at-start-up", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="at-start-up"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="once-later", state="leaked"}
        values: 0x47 9000000x48
      - series: plumber_suppressed_bytes{instance="web1", service="once-later"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="once-later"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="once-later", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="once-later"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="spiky", state="leaked"}
        values: 0x35 9000000 0x10 18000000 0x10 27000000 0x36
      - series: plumber_suppressed_bytes{instance="web1", service="spiky"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="spiky"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="spiky", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="spiky"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="suppressed", state="leaked"}
        values: 0+10240x96
      - series: plumber_suppressed_bytes{instance="web1", service="suppressed"}
        values: 0+10240x96
      - series: plumber_start_time_seconds{instance="web1", service="suppressed"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="suppressed", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="suppressed"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="restarted", state="leaked"}
        values: 1000000x47 2000000x11 3000000x11 4000000x24
      - series: plumber_suppressed_bytes{instance="web1", service="restarted"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="restarted"}
        values: 0x47 14400x11 18000x11 21600x24
      - series: plumber_processes{instance="web1", service="restarted", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="restarted"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="scaled-up", state="leaked"}
        values: 1000000x47 2000000x11 3000000x11 4000000x24
      - series: plumber_suppressed_bytes{instance="web1", service="scaled-up"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="scaled-up"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="scaled-up", scan="complete"}
        values: 1x47 2x11 3x11 4x24
      - series: plumber_scan_success{instance="web1", service="scaled-up"}
        values: 1x96
      - series: plumber_heap_bytes{instance="web1", service="leaking", state="leaked"}
        values: 0+10240x96
      - series: plumber_suppressed_bytes{instance="web1", service="leaking"}
        values: 0x96
      - series: plumber_start_time_seconds{instance="web1", service="leaking"}
        values: 0x96
      - series: plumber_processes{instance="web1", service="leaking", scan="complete"}
        values: 1x96
      - series: plumber_scan_success{instance="web1", service="leaking"}
        values: 1x96
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberLeakGrowing", alertstate="firing"}[8h]))
        eval_time: 8h
        exp_samples:
          - {labels: '{service="leaking"}', value: 1}

  - name: reachable growth is reported with its rate
    interval: 5m
    input_series:
      - series: plumber_heap_bytes{instance="web1", service="shop", state="reached"}
        values: 0+524288x576
      - series: plumber_start_time_seconds{instance="web1", service="shop"}
        values: 0x576
    alert_rule_test:
      - {alertname: PlumberReachableMemoryGrowing, eval_time: 31h, exp_alerts: []}
      - alertname: PlumberReachableMemoryGrowing
        eval_time: 31h5m
        exp_alerts:
          - exp_labels: {instance: web1, service: shop, severity: warning}
            exp_annotations:
              summary: shop on web1 holds ever more memory
              description: >-
                What it can still reach grew by 36MiB in six hours.
                plumber_owner_bytes says who holds it; `plumber diff` ranks the change.

  - name: caches, daily cycles and restarts are quiet
    interval: 5m
    input_series:
      - series: plumber_heap_bytes{instance="web1", service="cache", state="reached"}
        values: 0+1000000x144 144000000x431
      - series: plumber_start_time_seconds{instance="web1", service="cache"}
        values: 0x576
      - series: plumber_heap_bytes{instance="web1", service="daily", state="reached"}
        values: 0+1000000x287 0+1000000x288
      - series: plumber_start_time_seconds{instance="web1", service="daily"}
        values: 0x576
      - series: plumber_heap_bytes{instance="web1", service="restarted", state="reached"}
        values: 1000000x287 200000000+1000000x216 416000000x71
      - series: plumber_start_time_seconds{instance="web1", service="restarted"}
        values: 0x287 86400x288
      - series: plumber_heap_bytes{instance="web1", service="doubtful", state="maybe_leaked"}
        values: 0+524288x576
      - series: plumber_start_time_seconds{instance="web1", service="doubtful"}
        values: 0x576
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberReachableMemoryGrowing", alertstate="firing"}[48h]))
        eval_time: 48h
        exp_samples:
          - {labels: '{service="doubtful"}', value: 1}

  - name: a nearly full cgroup is reported
    interval: 5m
    input_series:
      - series: plumber_limit_bytes{instance="web1", service="shop", kind="cgroup"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="shop", kind="cgroup"}
        values: 950x60
      - series: plumber_resident_bytes{instance="web1", service="shop"}
        values: 100x60
      - series: plumber_start_time_seconds{instance="web1", service="shop"}
        values: 0x60
    alert_rule_test:
      - {alertname: PlumberLimitApproaching, eval_time: 25m, exp_alerts: []}
      - alertname: PlumberLimitApproaching
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: web1, service: shop, severity: critical, kind: cgroup}
            exp_annotations:
              summary: shop on web1 is running out of memory
              description: >-
                95% of the cgroup's memory is in use: over 90%,
                or on course for all of it within four hours. `plumber memory -p PID` says where it is.

  - name: the limit is foreseen, and blamed only on who fills it
    interval: 5m
    input_series:
      - series: plumber_limit_bytes{instance="web1", service="on-course", kind="cgroup"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="on-course", kind="cgroup"}
        values: 300+9x60
      - series: plumber_resident_bytes{instance="web1", service="on-course"}
        values: 100x60
      - series: plumber_start_time_seconds{instance="web1", service="on-course"}
        values: 0x60
      - series: plumber_limit_bytes{instance="web1", service="level", kind="cgroup"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="level", kind="cgroup"}
        values: 800x60
      - series: plumber_resident_bytes{instance="web1", service="level"}
        values: 100x60
      - series: plumber_start_time_seconds{instance="web1", service="level"}
        values: 0x60
      - series: plumber_limit_bytes{instance="web1", service="warming-up", kind="cgroup"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="warming-up", kind="cgroup"}
        values: 800x23 100+60x11 800x24
      - series: plumber_resident_bytes{instance="web1", service="warming-up"}
        values: 100x60
      - series: plumber_start_time_seconds{instance="web1", service="warming-up"}
        values: 0x23 7200x36
      - series: plumber_limit_bytes{instance="web1", service="fills-host", kind="host"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="fills-host", kind="host"}
        values: 950x60
      - series: plumber_resident_bytes{instance="web1", service="fills-host"}
        values: 600x60
      - series: plumber_start_time_seconds{instance="web1", service="fills-host"}
        values: 0x60
      - series: plumber_limit_bytes{instance="web1", service="bystander", kind="host"}
        values: 1000x60
      - series: plumber_limit_used_bytes{instance="web1", service="bystander", kind="host"}
        values: 950x60
      - series: plumber_resident_bytes{instance="web1", service="bystander"}
        values: 100x60
      - series: plumber_start_time_seconds{instance="web1", service="bystander"}
        values: 0x60
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberLimitApproaching", alertstate="firing"}[5h]))
        eval_time: 5h
        exp_samples:
          - {labels: '{service="on-course"}', value: 1}
          - {labels: '{service="fills-host"}', value: 1}

  - name: scans that keep failing are reported, and a restart is not
    interval: 5m
    input_series:
      - series: plumber_scan_success{instance="web1", service="shop"}
        values: 1x11 0x24
      - series: plumber_scan_success{instance="web1", service="restarted"}
        values: 1x11 0 0 0 1x21
    alert_rule_test:
      - {alertname: PlumberScansFailing, eval_time: 1h40m, exp_alerts: []}
      - alertname: PlumberScansFailing
        eval_time: 1h45m
        exp_alerts:
          - exp_labels: {instance: web1, service: shop, severity: warning}
            exp_annotations:
              summary: shop on web1 cannot be scanned
              description: >-
                Most scans fail or are incomplete, so a leak would go unseen.
                plumber_scan_failure_info has the reason.
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberScansFailing", alertstate="firing"}[3h]))
        eval_time: 3h
        exp_samples:
          - {labels: '{service="shop"}', value: 1}

  - name: a sampler that has stopped is reported, and one that paused is not
    interval: 5m
    input_series:
      - series: plumber_last_attempt_timestamp_seconds{instance="web1", service="shop"}
        values: 0+300x12 3600x23
      - series: plumber_last_attempt_timestamp_seconds{instance="web1", service="rebooted"}
        values: 0+300x12 3600x7 6300+300x15
    alert_rule_test:
      - {alertname: PlumberSamplesStale, eval_time: 1h45m, exp_alerts: []}
      - alertname: PlumberSamplesStale
        eval_time: 1h50m
        exp_alerts:
          - exp_labels: {instance: web1, service: shop, severity: warning}
            exp_annotations:
              summary: shop on web1 is no longer sampled
              description: >-
                The last sample is 50m 0s old. Check the timer or the crontab,
                or remove the .prom file if the service is gone.
    promql_expr_test:
      - expr: max by (service) (max_over_time(ALERTS{alertname="PlumberSamplesStale", alertstate="firing"}[3h]))
        eval_time: 3h
        exp_samples:
          - {labels: '{service="shop"}', value: 1}
