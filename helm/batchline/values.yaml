image:
  # Required: where you pushed the image that docker/Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# One of these is required.
models:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}. It is mounted at /models, read-only.
  volume: {}
  # What to serve: paths under /models, and hf://OWNER/NAME@COMMIT. All of /models if empty.
  paths: []
  # A Secret whose entry "token" opens private repositories on the hub.
  hubTokenSecret: ""
  # A Pod exits unless every model loads, so that a rollout with a broken one stops. With false, it serves the rest.
  requireAll: true

cache:
  # Any volume source, for compiled models and the hub's downloads. If empty, each Pod starts with nothing.
  volume: {}

device: auto
# cpu or none. If empty, cpu for the device auto and otherwise none.
fallback: ""
# Further flags of `batchline serve`, and variables in a container's form.
extraArgs: []
extraEnv: []

replicas: 2
# Ask for a device here, such as limits: {nvidia.com/gpu: 1}. A CPU limit also sets the number of lanes.
resources:
  requests:
    cpu: "1"
    memory: 1Gi
# The groups that own the device's nodes.
supplementalGroups: []
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# How long a Pod may take to download, compile and load before it is restarted.
startupSeconds: 2400
# After SIGTERM: how long it serves on while balancers notice, and then how long accepted requests get.
graceSeconds: 5
drainSeconds: 60
# gRPC callers reconnect after this long, and so find new replicas. 0 is never.
grpcMaxAgeSeconds: 120
# With no spare device for an extra Pod, use maxSurge 0 and maxUnavailable 1.
rollout:
  maxSurge: 1
  maxUnavailable: 0
disruptionBudget:
  enabled: true
  maxUnavailable: 1

apiKey:
  # A Secret whose entry has a key on each line. Editing it takes effect with no restart.
  secret: ""
  entry: keys
# An Ingress, or a Service that is not ClusterIP, needs a key or client certificates unless this is true.
allowAnonymous: false
tls:
  # A Secret with tls.crt and tls.key.
  secret: ""
  # A Secret with ca.crt. Callers then need a certificate from that authority.
  clientCaSecret: ""
# If any is given, other names are refused, except the Services' and the Ingresses'.
allowHosts: []
allowOrigins: []

service:
  type: ClusterIP
  httpPort: 8000
  grpcPort: 8001
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Targets; 0 turns one off. The first is a share of the CPU request. The second needs a metrics adapter.
  cpuPercent: 70
  queueMilliseconds: 0

# Each is made if it has a host. They are separate because controllers choose gRPC by annotation.
ingress:
  className: ""
  http:
    host: ""
    tlsSecret: ""
    annotations: {}
  grpc:
    host: ""
    tlsSecret: ""
    annotations: {}

networkPolicy:
  enabled: false
  # Peers that may reach HTTP and gRPC, and those that may reach the metrics port. An empty list admits nobody.
  callers:
    - podSelector: {}
  scrapers:
    - podSelector: {}

monitoring:
  # Labels by which your Prometheus selects ServiceMonitors and PrometheusRules.
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 15s
    # Required with apiKey.secret: an entry of that Secret which holds just one of the keys.
    keyEntry: ""
    # With tls.secret. If empty, its ca.crt is trusted for the name SERVICE.NAMESPACE.svc.
    tlsConfig: {}
  # The rules and the dashboard cover every release that Prometheus scrapes, so enable them in one.
  rules:
    enabled: false
  dashboard:
    enabled: false

kserve:
  # Installs a ServingRuntime in place of the Deployment and all that goes with it.
  enabled: false
