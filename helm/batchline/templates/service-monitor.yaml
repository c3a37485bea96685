{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if and $monitor.enabled (not .Values.kserve.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "batchline.name" . }}
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The rules and the dashboard look for job="batchline".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "batchline.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      {{- with .Values.apiKey.secret }}
      authorization:
        credentials:
          name: {{ quote . }}
          key: {{ required "/metrics needs a key: set monitoring.serviceMonitor.keyEntry" $monitor.keyEntry | quote }}
      {{- end }}
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        {{- if $monitor.tlsConfig }}
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
        {{- else }}
        serverName: {{ include "batchline.name" . }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote .Values.tls.secret }}, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
