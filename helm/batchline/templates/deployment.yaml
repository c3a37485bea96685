{{- if not .Values.kserve.enabled }}
{{- $name := include "batchline.name" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secret) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- else }}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace $name }}
  # Left out, it would drop to 1 until the autoscaler acts.
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  # A long compile is not a stalled rollout. The rest is for scheduling and pulling the image.
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollout }}
  selector:
    matchLabels:
      {{- include "batchline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "batchline.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      # A Service named batchline-http would set BATCHLINE_HTTP_PORT, and so on.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # After the drain, the server takes up to 2 seconds more to exit.
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds .Values.drainSeconds 5 }}
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: {{ toJson .Values.supplementalGroups }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- include "batchline.scheduling" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "batchline.selector" . | nindent 14 }}
      containers:
        - name: batchline
          {{- include "batchline.container" . | nindent 10 }}
          args:
            - serve
            {{- range .Values.models.paths | default (list "/models") }}
            - {{ quote . }}
            {{- end }}
            - --http-port=8000
            - --grpc-port=8001
            {{- if .Values.tls.secret }}
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientCaSecret }}
            - --tls-client-ca=/secrets/client-ca/ca.crt
            {{- end }}
            {{- if .Values.allowHosts }}
            {{- $hosts := concat .Values.allowHosts (list .Values.ingress.http.host .Values.ingress.grpc.host) }}
            {{- range $service := list $name (printf "%s-pods" $name) }}
            {{- $scoped := printf "%s.%s" $service $.Release.Namespace }}
            {{- $hosts = concat $hosts (list $service $scoped (printf "%s.svc" $scoped) (printf "%s.svc.cluster.local" $scoped)) }}
            {{- end }}
            {{- range $hosts | compact | uniq }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- include "batchline.flags" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The metrics port asks for no client certificate. Liveness is not probed until loading has ended.
          startupProbe:
            httpGet: {path: /v2/health/ready, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 12
          volumeMounts:
            {{- include "batchline.mounts" . | nindent 12 }}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCaSecret }}
            - {name: client-ca, mountPath: /secrets/client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- include "batchline.volumes" . | nindent 8 }}
        {{- with .Values.models.volume }}
        - name: models
          {{- $source := deepCopy . }}
          {{- /* Otherwise fsGroup has the kubelet change the owner and mode of every file, whatever the mount says. */}}
          {{- with $source.persistentVolumeClaim }}
          {{- $_ := set . "readOnly" true }}
          {{- end }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with .Values.tls.secret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.tls.clientCaSecret }}
        - name: client-ca
          secret:
            secretName: {{ quote . }}
            # The authority's own key may be in the same Secret.
            items:
              - {key: ca.crt, path: ca.crt}
        {{- end }}
{{- end }}
