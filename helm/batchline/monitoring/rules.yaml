# NAME/read and NAME/write are steps of NAME/predict, whose errors and latency include theirs.
# The labels namespace, service and pod exist only on Kubernetes.
groups:
  - name: batchline
    rules:
      - alert: BatchlineErrors
        # Callers' own mistakes don't count.
        expr: |
          sum by (namespace, service, model) (rate(batchline_requests_total{outcome=~"error|unavailable|expired", model!~".+/(read|write)"}[5m]))
            / sum by (namespace, service, model) (rate(batchline_requests_total[5m]))
            > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests for {{ or $labels.model "models that are not loaded" }} fail'

      - alert: BatchlineSlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, service, model, le) (rate(batchline_request_duration_seconds_bucket{model!~".+/(read|write)"}[5m]))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The slowest 1% of the requests for {{ $labels.model }} take over a second

      - alert: BatchlineQueueFull
        # A mean, since a queue at its limit dips each time that a batch leaves.
        expr: avg_over_time(batchline_queue_depth[2m]) / batchline_queue_capacity > 0.8
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The queue of {{ $labels.model }} on {{ $labels.instance }} is full, or nearly

      - alert: BatchlineModelDown
        expr: batchline_model_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} can't answer on {{ $labels.instance }}; /v2/repository/index says why"

      - alert: BatchlineUnreachable
        expr: up{job="batchline"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the key or the TLS settings of Prometheus"

      - alert: BatchlineFallback
        # The counter catches a device that failed and came back between two scrapes.
        expr: batchline_fallback_active == 1 or increase(batchline_fallbacks_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} fell back from {{ $labels.device }} to the CPU on {{ $labels.instance }}"

      # For autoscaling: the mean wait for each Pod's most delayed model, and 0 when idle.
      - record: pod:batchline_queue_seconds:mean1m
        expr: |
          max by (namespace, pod) (
            rate(batchline_queue_duration_seconds_sum[1m]) / clamp_min(rate(batchline_queue_duration_seconds_count[1m]), 1e-9)
          )
