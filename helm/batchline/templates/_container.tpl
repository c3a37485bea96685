{{/* What the Deployment and the ServingRuntime share. */}}

{{- define "batchline.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
{{- if or .Values.models.hubTokenSecret .Values.extraEnv }}
env:
  {{- with .Values.models.hubTokenSecret }}
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: token}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "batchline.flags" -}}
- --host=0.0.0.0
- --metrics-port=8002
- --log-format=json
- --grace-seconds={{ int .Values.graceSeconds }}
- --drain-seconds={{ int .Values.drainSeconds }}
{{- if .Values.models.requireAll }}
- --exit-on-error
{{- end }}
{{- with .Values.grpcMaxAgeSeconds }}
- --grpc-max-age-seconds={{ int . }}
{{- end }}
{{- /* A flag would override each model's own model.toml. */}}
{{- if ne .Values.device "auto" }}
- --device={{ .Values.device }}
{{- end }}
{{- with .Values.fallback }}
- --fallback={{ . }}
{{- end }}
{{- if .Values.apiKey.secret }}
- --api-key-file=/secrets/api-key/keys
{{- end }}
{{- range .Values.allowOrigins }}
- {{ printf "--allow-origin=%s" . | quote }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "batchline.mounts" -}}
- {name: cache, mountPath: /cache}
- {name: tmp, mountPath: /tmp}
{{- if .Values.apiKey.secret }}
{{- /* The whole folder: a file mounted by subPath never sees a rotation. */}}
- {name: api-key, mountPath: /secrets/api-key, readOnly: true}
{{- end }}
{{- end }}

{{- define "batchline.volumes" -}}
- name: cache
  {{- .Values.cache.volume | default (dict "emptyDir" dict) | toYaml | nindent 2 }}
- name: tmp
  emptyDir: {}
{{- if .Values.apiKey.secret }}
- name: api-key
  secret:
    secretName: {{ quote .Values.apiKey.secret }}
    items:
      - {key: {{ quote .Values.apiKey.entry }}, path: keys}
{{- end }}
{{- end }}

{{- define "batchline.scheduling" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
