# Alerts on what `plumber sample --prometheus` writes. List this file under rule_files in
# prometheus.yml. It expects a sample at least every 15 minutes.
#
# Growth is judged by floors: the least value in each of several windows in a row. A spike does not
# move a floor, and a single step lifts only one floor above the one before it.
groups:
  - name: plumber
    rules:
      - record: service:plumber_unsuppressed_leaked:bytes
        expr: plumber_heap_bytes{state="leaked"} - ignoring (state) plumber_suppressed_bytes

      - record: service:plumber_reachable:bytes
        expr: sum without (state) (plumber_heap_bytes{state=~"reached|maybe_leaked"})

      - record: service:plumber_processes:sum
        expr: sum without (scan) (plumber_processes) and plumber_scan_success == 1

      # It outlasts a failed sample, which would otherwise reset the alerts that depend on it.
      - record: service:plumber_uptime:seconds
        expr: time() - last_over_time(plumber_start_time_seconds[1h])

      # The last clause passes over new workers, each with its own leak from starting up.
      - alert: PlumberLeakGrowing
        expr: |
          min_over_time(service:plumber_unsuppressed_leaked:bytes[1h])
            - min_over_time(service:plumber_unsuppressed_leaked:bytes[1h] offset 1h) > 64 * 1024
          and
          min_over_time(service:plumber_unsuppressed_leaked:bytes[1h] offset 1h)
            - min_over_time(service:plumber_unsuppressed_leaked:bytes[1h] offset 2h) > 64 * 1024
          and
          service:plumber_uptime:seconds > 3 * 3600
          and
          min_over_time(service:plumber_processes:sum[1h])
            <= min_over_time(service:plumber_processes:sum[1h] offset 2h)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} keeps leaking"
          description: >-
            It leaks {{ $value | humanize1024 }}B an hour.
            plumber_group_bytes says what; `plumber -p PID` shows the blocks.

      # The third clause passes over a heap that rises and falls with the day.
      - alert: PlumberReachableMemoryGrowing
        expr: |
          min_over_time(service:plumber_reachable:bytes[6h])
            - min_over_time(service:plumber_reachable:bytes[6h] offset 6h) > 16 * 1024 ^ 2
          and
          min_over_time(service:plumber_reachable:bytes[6h] offset 6h)
            - min_over_time(service:plumber_reachable:bytes[6h] offset 12h) > 16 * 1024 ^ 2
          and
          min_over_time(service:plumber_reachable:bytes[6h])
            - min_over_time(service:plumber_reachable:bytes[6h] offset 24h) > 64 * 1024 ^ 2
          and
          service:plumber_uptime:seconds > 30 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} holds ever more memory"
          description: >-
            What it can still reach grew by {{ $value | humanize1024 }}B in six hours.
            plumber_owner_bytes says who holds it; `plumber diff` ranks the change.

      # When a host runs short, only a service with a quarter of what is in use is named.
      - alert: PlumberLimitApproaching
        expr: |
          last_over_time(plumber_limit_used_bytes[30m]) / last_over_time(plumber_limit_bytes[30m]) > 0.5
          and (
            last_over_time(plumber_limit_used_bytes[30m]) > 0.9 * last_over_time(plumber_limit_bytes[30m])
            or (
              predict_linear(plumber_limit_used_bytes[1h], 4 * 3600) > last_over_time(plumber_limit_bytes[30m])
              and ignoring (kind) service:plumber_uptime:seconds > 2 * 3600
            )
          )
          unless
          last_over_time(plumber_limit_used_bytes{kind="host"}[30m])
            > ignoring (kind) group_left 4 * last_over_time(plumber_resident_bytes[30m])
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is running out of memory"
          description: >-
            {{ $value | humanizePercentage }} of the {{ $labels.kind }}'s memory is in use: over 90%,
            or on course for all of it within four hours. `plumber memory -p PID` says where it is.

      - alert: PlumberScansFailing
        expr: avg_over_time(plumber_scan_success[30m]) < 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} cannot be scanned"
          description: >-
            Most scans fail or are incomplete, so a leak would go unseen.
            plumber_scan_failure_info has the reason.

      - alert: PlumberSamplesStale
        expr: time() - plumber_last_attempt_timestamp_seconds > 0.5 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is no longer sampled"
          description: >-
            The last sample is {{ $value | humanizeDuration }} old. Check the timer or the crontab,
            or remove the .prom file if the service is gone.
