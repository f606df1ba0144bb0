# promtool test rules alerts_test.yaml. In each test `bad` must fire, and `good` must not.
rule_files: [alerts.yaml]

tests:
  - name: a server that fails its scrapes or vanishes is down, and one that restarts is not
    interval: 1m
    input_series:
      - {series: 'up{job="hashery", instance="bad"}', values: 1 0x9}
      - {series: 'up{job="hashery", instance="gone"}', values: 1 stale}
      - {series: 'up{job="hashery", instance="good"}', values: 1 1 1 1 0 0 1}
      - {series: 'up{job="other", instance="good"}', values: 0x9}
    alert_rule_test:
      - alertname: HasheryDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: hashery, instance: bad}
            exp_annotations: {summary: bad does not answer. Its log says why it stopped.}
          - exp_labels: {severity: critical, job: hashery, instance: gone}
            exp_annotations: {summary: gone does not answer. Its log says why it stopped.}

  - name: three restarts are too many, and one is not
    interval: 1m
    input_series:
      - {series: 'hashery_requests_total{instance="bad"}', values: 90 1 90 1 90 1}
      - {series: 'hashery_requests_total{instance="good"}', values: 90 1 2 3 4 5}
    alert_rule_test:
      - alertname: HasheryRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad keeps restarting. Look for device_failed in its log.}

  - name: a session that stays out of service is named, and one that reloads is not
    interval: 1m
    input_series:
      - {series: 'hashery_session_serving{instance="a", session="bad"}', values: 0x6}
      - {series: 'hashery_session_serving{instance="a", session="good"}', values: 1x4 0 0}
    alert_rule_test:
      - alertname: HasherySessionOutOfService
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, session: bad}
            exp_annotations: {summary: bad on a is out of service. `hashery ls` says why.}

  - name: a session that cannot be saved is reported after a minute
    interval: 1m
    input_series:
      - {series: 'hashery_session_cannot_save{instance="a", session="bad"}', values: 1x2}
      - {series: 'hashery_session_cannot_save{instance="a", session="good"}', values: 0 0 1}
    alert_rule_test:
      - alertname: HasherySessionCannotSave
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, session: bad}
            exp_annotations: {summary: bad on a cannot be saved. `hashery ls` says why.}

  - name: a log is stalled without flushes, and not when it is busy or idle
    interval: 30s
    input_series:
      - {series: 'hashery_session_unflushed_bytes{instance="bad", session="users"}', values: 9x12}
      - {series: 'hashery_session_unflushed_bytes{instance="bad", session="idle"}', values: 0x12}
      - {series: 'hashery_log_syncs_total{instance="bad"}', values: 5x12}
      - {series: 'hashery_session_unflushed_bytes{instance="good", session="users"}', values: 9x12}
      - {series: 'hashery_log_syncs_total{instance="good"}', values: 0+30x12}
    alert_rule_test:
      - alertname: HasheryLogStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, session: users}
            exp_annotations: {summary: Writes to users on bad do not reach the disk.}

  - name: the server's failures and refusals count, and the callers' mistakes do not
    interval: 1m
    input_series:
      - {series: 'hashery_calls_total{instance="bad", operation="find", code="OK"}', values: 0+90x15}
      - {series: 'hashery_calls_total{instance="bad", operation="find", code="DATA_LOSS"}', values: 0+5x15}
      - {series: 'hashery_calls_total{instance="bad", operation="insert", code="RESOURCE_EXHAUSTED"}', values: 0+5x15}
      - {series: 'hashery_calls_total{instance="good", operation="find", code="NOT_FOUND"}', values: 0+900x15}
      - {series: 'hashery_calls_total{instance="good", operation="find", code="UNAVAILABLE"}', values: 0+1x15}
      - {series: 'hashery_calls_total{instance="good", operation="insert", code="RESOURCE_EXHAUSTED"}', values: 0 7x14}
    alert_rule_test:
      - alertname: HasheryCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad fails 5% of its calls.}
      - alertname: HasheryCallsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad is at a limit, or its disk is full. The callers' errors say which.

  - name: memory is nearly full before sessions stop growing
    interval: 1m
    input_series:
      - {series: 'hashery_memory_bytes{instance="bad"}', values: 90x10}
      - {series: 'hashery_memory_limit_bytes{instance="bad"}', values: 100x10}
      - {series: 'hashery_memory_bytes{instance="good"}', values: 80x10}
      - {series: 'hashery_memory_limit_bytes{instance="good"}', values: 100x10}
    alert_rule_test:
      - alertname: HasheryMemoryNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad uses 90% of its device memory.}

  - name: host columns are nearly at their limit
    interval: 1m
    input_series:
      - {series: 'hashery_host_memory_bytes{instance="bad"}', values: 90x10}
      - {series: 'hashery_host_memory_limit_bytes{instance="bad"}', values: 100x10}
      - {series: 'hashery_host_memory_bytes{instance="good"}', values: 0x10}
      - {series: 'hashery_host_memory_limit_bytes{instance="good"}', values: 0x10}
    alert_rule_test:
      - alertname: HasheryHostMemoryNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: The host columns of bad use 90% of their limit.}

  - name: a refused allocation is reported for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'hashery_memory_refusals_total{instance="bad"}', values: 0x19 2x10}
      - {series: 'hashery_memory_refusals_total{instance="good"}', values: 0x4 2x25}
    alert_rule_test:
      - alertname: HasheryOutOfMemory
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad has run out of memory. `hashery info` shows its limits.}

  - name: callers are near a limit when they hold most of any one
    interval: 1m
    input_series:
      - {series: 'hashery_descriptors{instance="bad"}', values: 10x10}
      - {series: 'hashery_max_descriptors{instance="bad"}', values: 100x10}
      - {series: 'hashery_connections{instance="bad"}', values: 80x10}
      - {series: 'hashery_max_connections{instance="bad"}', values: 100x10}
      - {series: 'hashery_connections{instance="good"}', values: 60x10}
      - {series: 'hashery_max_connections{instance="good"}', values: 100x10}
    alert_rule_test:
      - alertname: HasheryNearALimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Callers hold 80% of a limit of bad. `hashery info` says which.}

  - name: a GPU that is not used is reported at once
    interval: 1m
    input_series:
      - {series: 'hashery_warning{instance="bad"}', values: 1x1}
      - {series: 'hashery_warning{instance="good"}', values: 0x1}
    alert_rule_test:
      - alertname: HasheryGpuUnused
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad cannot use its GPU, and runs on the CPU. `hashery info` says why.

  - name: a follower that stays over a minute behind is reported
    interval: 1m
    input_series:
      - {series: 'hashery_replication_lag_seconds{instance="bad"}', values: 0+60x10}
      - {series: 'hashery_replication_lag_seconds{instance="good"}', values: 30x10}
    alert_rule_test:
      - alertname: HasheryFollowerBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The follower bad is over a minute behind. `hashery info` says why.

  - name: a queue is slow when more than one request in a hundred waits a second
    interval: 1m
    input_series:
      - {series: 'hashery_queue_seconds_bucket{instance="bad", le="1"}', values: 0+980x15}
      - {series: 'hashery_queue_seconds_bucket{instance="bad", le="2.5"}', values: 0+1000x15}
      - {series: 'hashery_queue_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x15}
      - {series: 'hashery_queue_seconds_bucket{instance="good", le="1"}', values: 0+995x15}
      - {series: 'hashery_queue_seconds_bucket{instance="good", le="2.5"}', values: 0+1000x15}
      - {series: 'hashery_queue_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - alertname: HasheryQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Over 1% of requests to bad wait more than a second for their turn.
