# Values that turn on every part of the chart.
models:
  volume: {persistentVolumeClaim: {claimName: models}}
  paths: [/models, "hf://Xenova/all-MiniLM-L6-v2"]
  hubTokenSecret: hub
cache:
  volume: {persistentVolumeClaim: {claimName: cache}}
image: {pullSecrets: [pull]}
device: vitisai
fallback: cpu
extraArgs: [--max-queue=64]
extraEnv: [{name: OTEL_SERVICE_NAME, value: models}]
resources: {limits: {nvidia.com/gpu: 1}}
supplementalGroups: [109]
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
apiKey: {secret: keys}
tls: {secret: certificate, clientCaSecret: authority}
allowHosts: [inside.example.com]
allowOrigins: ["https://app.example.com"]
autoscaling: {enabled: true, queueMilliseconds: 50}
ingress:
  className: haproxy
  http: {host: models.example.com, tlsSecret: public}
  grpc: {host: grpc.example.com}
networkPolicy: {enabled: true}
monitoring:
  labels: {release: prometheus}
  serviceMonitor: {enabled: true, keyEntry: prometheus}
  rules: {enabled: true}
  dashboard: {enabled: true}
