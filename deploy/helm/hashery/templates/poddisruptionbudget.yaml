{{- if (.Values.followers).count -}}
# Draining nodes never takes a primary and its follower down together.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hashery.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hashery.selector" . | nindent 6 }}
{{- end }}
