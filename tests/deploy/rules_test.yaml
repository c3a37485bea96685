# For `promtool test rules`. Each test has a series that must alert beside some that must not.
rule_files: [../../helm/batchline/monitoring/rules.yaml]
evaluation_interval: 30s

tests:
  - name: errors are the server's failures, and are reported once for a pipeline
    interval: 1m
    input_series:
      - {series: 'batchline_requests_total{model="bad", outcome="success"}', values: 0+90x20}
      - {series: 'batchline_requests_total{model="bad", outcome="error"}', values: 0+4x20}
      - {series: 'batchline_requests_total{model="bad", outcome="unavailable"}', values: 0+3x20}
      - {series: 'batchline_requests_total{model="bad", outcome="expired"}', values: 0+3x20}
      - {series: 'batchline_requests_total{model="bad/read", outcome="error"}', values: 0+4x20}
      - {series: 'batchline_requests_total{model="good", outcome="success"}', values: 0+50x20}
      - {series: 'batchline_requests_total{model="good", outcome="invalid"}', values: 0+49x20}
      - {series: 'batchline_requests_total{model="good", outcome="error"}', values: 0+1x20}
      - {series: 'batchline_requests_total{outcome="unavailable"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: BatchlineErrors, eval_time: 4m}
      - alertname: BatchlineErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: 10% of the requests for bad fail}
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 100% of the requests for models that are not loaded fail}

  - name: latency is that of the slowest hundredth
    interval: 1m
    input_series:
      - {series: 'batchline_request_duration_seconds_bucket{model="slow/predict", le="1.0"}', values: 0+950x20}
      - {series: 'batchline_request_duration_seconds_bucket{model="slow/predict", le="2.5"}', values: 0+1000x20}
      - {series: 'batchline_request_duration_seconds_bucket{model="slow/predict", le="+Inf"}', values: 0+1000x20}
      - {series: 'batchline_request_duration_seconds_bucket{model="quick", le="1.0"}', values: 0+995x20}
      - {series: 'batchline_request_duration_seconds_bucket{model="quick", le="2.5"}', values: 0+1000x20}
      - {series: 'batchline_request_duration_seconds_bucket{model="quick", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: BatchlineSlow, eval_time: 9m}
      - alertname: BatchlineSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {model: slow/predict, severity: warning}
            exp_annotations: {summary: The slowest 1% of the requests for slow/predict take over a second}

  - name: a queue is full despite its dips, and a burst is not
    interval: 30s
    input_series:
      - {series: 'batchline_queue_depth{model="full", instance="a"}', values: 100 100 100 70 100 100 100 70 100 100 100}
      - {series: 'batchline_queue_capacity{model="full", instance="a"}', values: 100+0x10}
      - {series: 'batchline_queue_depth{model="bursty", instance="a"}', values: 0 0 0 0 0 0 0 0 0 100 100}
      - {series: 'batchline_queue_capacity{model="bursty", instance="a"}', values: 100+0x10}
    alert_rule_test:
      - {alertname: BatchlineQueueFull, eval_time: 1m}
      - alertname: BatchlineQueueFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {model: full, instance: a, severity: warning}
            exp_annotations: {summary: "The queue of full on a is full, or nearly"}

  - name: a model is down unless it restarts quickly or is unloaded
    interval: 1m
    input_series:
      - {series: 'batchline_model_ready{model="failed", instance="a"}', values: 0+0x5}
      - {series: 'batchline_model_ready{model="restarting", instance="a"}', values: 1 0 1 1 0 0}
      - {series: 'batchline_model_ready{model="unloaded", instance="a"}', values: 1 0 stale}
    alert_rule_test:
      - alertname: BatchlineModelDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {model: failed, instance: a, severity: critical}
            exp_annotations: {summary: "failed can't answer on a; /v2/repository/index says why"}

  - name: only Batchline's own targets are unreachable
    interval: 1m
    input_series:
      - {series: 'up{job="batchline", instance="a"}', values: 0+0x12}
      - {series: 'up{job="batchline", instance="b"}', values: 0 0 0 1+0x9}
      - {series: 'up{job="other", instance="c"}', values: 0+0x12}
    alert_rule_test:
      - {alertname: BatchlineUnreachable, eval_time: 2m}
      - alertname: BatchlineUnreachable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: batchline, instance: a, severity: critical}
            exp_annotations: {summary: "a is down, or refuses the key or the TLS settings of Prometheus"}

  - name: a fallback alerts while it lasts, and a brief one for five minutes
    interval: 1m
    input_series:
      - {series: 'batchline_fallback_active{model="lasting", device="qnn", instance="a"}', values: 1+0x10}
      - {series: 'batchline_fallbacks_total{model="lasting", device="qnn", instance="a"}', values: 1+0x10}
      - {series: 'batchline_fallback_active{model="brief", device="qnn", instance="a"}', values: 0+0x10}
      - {series: 'batchline_fallbacks_total{model="brief", device="qnn", instance="a"}', values: 0 0 1+0x8}
    alert_rule_test:
      - alertname: BatchlineFallback
        eval_time: 3m
        exp_alerts:
          - &lasting
            exp_labels: {model: lasting, device: qnn, instance: a, severity: warning}
            exp_annotations: {summary: lasting fell back from qnn to the CPU on a}
          - exp_labels: {model: brief, device: qnn, instance: a, severity: warning}
            exp_annotations: {summary: brief fell back from qnn to the CPU on a}
      - {alertname: BatchlineFallback, eval_time: 10m, exp_alerts: [*lasting]}

  - name: the autoscaler sees each Pod's longest mean wait, and 0 when it is idle
    interval: 15s
    input_series:
      - {series: 'batchline_queue_duration_seconds_sum{pod="busy", model="a"}', values: 0+15x10}
      - {series: 'batchline_queue_duration_seconds_count{pod="busy", model="a"}', values: 0+60x10}
      - {series: 'batchline_queue_duration_seconds_sum{pod="busy", model="b"}', values: 0+1x10}
      - {series: 'batchline_queue_duration_seconds_count{pod="busy", model="b"}', values: 0+600x10}
      - {series: 'batchline_queue_duration_seconds_sum{pod="idle", model="a"}', values: 3+0x10}
      - {series: 'batchline_queue_duration_seconds_count{pod="idle", model="a"}', values: 9+0x10}
    promql_expr_test:
      - expr: pod:batchline_queue_seconds:mean1m
        eval_time: 2m
        exp_samples:
          - {labels: 'pod:batchline_queue_seconds:mean1m{pod="busy"}', value: 0.25}
          - {labels: 'pod:batchline_queue_seconds:mean1m{pod="idle"}', value: 0}
