{{- if .Values.kserve.enabled }}
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: {{ include "batchline.name" . }}
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2, v1, grpc-v2]
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: xmodel, version: "1"}
  {{- include "batchline.scheduling" . | nindent 2 }}
  containers:
    - name: kserve-container
      {{- include "batchline.container" . | nindent 6 }}
      args:
        - serve
        - /mnt/models
        # KServe fills in the InferenceService's name.
        - {{ "--name={{.Name}}" | quote }}
        - --http-port=8080
        - --grpc-port=8081
        {{- include "batchline.flags" . | nindent 8 }}
      volumeMounts:
        {{- include "batchline.mounts" . | nindent 8 }}
  volumes:
    {{- include "batchline.volumes" . | nindent 4 }}
{{- end }}
