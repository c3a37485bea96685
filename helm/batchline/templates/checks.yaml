{{- /* Refuses values that the schema allows one by one, but that don't go together. Renders nothing. */}}
{{- with .Values }}
{{- $exposed := or .ingress.http.host .ingress.grpc.host (ne .service.type "ClusterIP") }}
{{- if .kserve.enabled }}
  {{- if or .tls.secret .tls.clientCaSecret .allowHosts .networkPolicy.enabled .autoscaling.enabled $exposed .models.volume .models.paths }}
    {{- fail "tls, allowHosts, networkPolicy, autoscaling, ingress, service and the models' places don't apply with kserve.enabled: KServe owns the Pods and the way in" }}
  {{- end }}
{{- else if not (or .models.volume .models.paths) }}
  {{- fail "there is nothing to serve: set models.volume or models.paths" }}
{{- end }}
{{- range .models.paths }}
  {{- if and (regexMatch "^/models(/|$)" .) (not $.Values.models.volume) }}
    {{- fail (printf "models.paths has %s, but nothing is mounted there: set models.volume" .) }}
  {{- end }}
{{- end }}
{{- if and .tls.clientCaSecret (not .tls.secret) }}
  {{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}
{{- if and $exposed (not (or .apiKey.secret .tls.clientCaSecret .allowAnonymous)) }}
  {{- fail "anyone outside the cluster could use the server: set apiKey.secret, tls.clientCaSecret or allowAnonymous" }}
{{- end }}
{{- if and .autoscaling.enabled (not (or .autoscaling.cpuPercent .autoscaling.queueMilliseconds)) }}
  {{- fail "autoscaling needs autoscaling.cpuPercent or autoscaling.queueMilliseconds" }}
{{- end }}
{{- end }}
