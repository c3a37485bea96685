{{- if not .Values.kserve.enabled }}
{{- $plain := empty .Values.tls.secret }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "batchline.name" . }}
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "batchline.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ ternary "http" "https" $plain }}
    - name: grpc
      port: {{ int .Values.service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ ternary "kubernetes.io/h2c" "https" $plain }}
---
# Every Pod's address, for Prometheus and for gRPC clients that balance by themselves.
# It also keeps the metrics port off a LoadBalancer.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "batchline.name" . }}-pods
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "batchline.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
{{- end }}
