{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "batchline.name" . }}-dashboard
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
    # Grafana's sidecar loads the ConfigMaps that have this.
    grafana_dashboard: "1"
data:
  batchline.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
