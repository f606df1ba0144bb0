# For servers that Prometheus scrapes as the job `hashery`.
groups:
  - name: hashery
    rules:
      - alert: HasheryDown
        # Not `up == 0`, since a pod that cannot be scheduled is no target at all.
        expr: last_over_time(up{job="hashery"}[1h]) unless up{job="hashery"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its log says why it stopped."

      - alert: HasheryRestarting
        expr: resets(hashery_requests_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Look for device_failed in its log."

      - alert: HasherySessionOutOfService
        expr: hashery_session_serving == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.session }} on {{ $labels.instance }} is out of service. `hashery ls` says why."

      - alert: HasherySessionCannotSave
        expr: hashery_session_cannot_save == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.session }} on {{ $labels.instance }} cannot be saved. `hashery ls` says why."

      - alert: HasheryLogStalled
        expr: |
          hashery_session_unflushed_bytes > 0
            and ignoring (session) rate(hashery_log_syncs_total[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Writes to {{ $labels.session }} on {{ $labels.instance }} do not reach the disk."

      - alert: HasheryCallsFailing
        # The other codes are the caller's doing, or have an alert of their own.
        expr: |
          sum without (operation, code)
              (rate(hashery_calls_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS|UNAVAILABLE"}[5m]))
            / sum without (operation, code) (rate(hashery_calls_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."

      - alert: HasheryCallsRefused
        expr: sum without (operation, code) (rate(hashery_calls_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at a limit, or its disk is full. The callers' errors say which."

      - alert: HasheryMemoryNearlyFull
        # Sessions stop growing at fifteen sixteenths.
        expr: hashery_memory_bytes / hashery_memory_limit_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its device memory."

      - alert: HasheryHostMemoryNearlyFull
        expr: hashery_host_memory_bytes / hashery_host_memory_limit_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The host columns of {{ $labels.instance }} use {{ $value | humanizePercentage }} of their limit."

      - alert: HasheryOutOfMemory
        # An index that doubles can be refused long before the memory is nearly full.
        expr: increase(hashery_memory_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has run out of memory. `hashery info` shows its limits."

      - alert: HasheryNearALimit
        # New sessions are refused at three quarters of the descriptors.
        expr: |
          hashery_descriptors / hashery_max_descriptors > 0.7
            or hashery_connections / hashery_max_connections > 0.7
            or hashery_open_calls / hashery_max_open_calls > 0.7
            or hashery_queued_bytes / hashery_max_queued_bytes > 0.7
            or hashery_streams / hashery_max_streams > 0.7
            or hashery_sockets / hashery_max_sockets > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers hold {{ $value | humanizePercentage }} of a limit of {{ $labels.instance }}. `hashery info` says which."

      - alert: HasheryGpuUnused
        expr: hashery_warning == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its GPU, and runs on the CPU. `hashery info` says why."

      - alert: HasheryFollowerBehind
        expr: hashery_replication_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The follower {{ $labels.instance }} is over a minute behind. `hashery info` says why."

      - alert: HasheryQueueSlow
        expr: histogram_quantile(0.99, rate(hashery_queue_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of requests to {{ $labels.instance }} wait more than a second for their turn."
