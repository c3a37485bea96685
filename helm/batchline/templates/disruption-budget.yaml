{{- if and .Values.disruptionBudget.enabled (not .Values.kserve.enabled) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "batchline.name" . }}
  labels:
    {{- include "batchline.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  # A Pod that serves nothing must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "batchline.selector" . | nindent 6 }}
{{- end }}
