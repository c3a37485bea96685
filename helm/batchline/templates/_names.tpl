{{/* Leaves room for a suffix within a Service's 63 characters. */}}
{{- define "batchline.name" -}}
{{- $name := ternary .Release.Name (printf "%s-batchline" .Release.Name) (contains "batchline" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "batchline.selector" -}}
app.kubernetes.io/name: batchline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "batchline.labels" -}}
{{ include "batchline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
