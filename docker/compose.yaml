# MODELS=/path/to/models docker compose -f docker/compose.yaml up --build
# COMPOSE_PROFILES=monitoring adds Prometheus, Grafana and Jaeger.
name: batchline

services:
  batchline:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [BASE_IMAGE, EXTRAS, RUNTIME]
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
    volumes:
      - type: bind
        source: ${MODELS:?set MODELS to the absolute path of a folder of models}
        target: /models
        read_only: true
        # A misspelt path is then an error, and not a new empty folder.
        bind: {create_host_path: false}
      - cache:/cache
    environment:
      BATCHLINE_API_KEY:
      # The server can't tell that it is published on loopback only. With this, it refuses foreign names.
      BATCHLINE_ALLOW_HOST: batchline
      # Empty without the profile, and then tracing is off.
      OTEL_EXPORTER_OTLP_ENDPOINT: ${COMPOSE_PROFILES:+http://jaeger:4318}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    # --grace-seconds, --drain-seconds, and time to exit.
    stop_grace_period: 70s
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v2.53.4
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/batchline/monitoring/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    configs:
      - source: api-key
        target: /etc/prometheus/api-key

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:11.6.0
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./monitoring/grafana-sources.yaml:/etc/grafana/provisioning/datasources/batchline.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/batchline.yaml:ro
      - ../helm/batchline/monitoring/dashboard.json:/etc/grafana/dashboards/batchline.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/batchline.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"

  jaeger:
    profiles: [monitoring]
    image: jaegertracing/all-in-one:1.62.0
    ports:
      - 127.0.0.1:16686:16686
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318
      MEMORY_MAX_TRACES: "100000"

configs:
  api-key:
    # A server with no key ignores the one that it is sent.
    content: ${BATCHLINE_API_KEY:-none}

volumes:
  cache:
  prometheus:
