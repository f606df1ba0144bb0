{{- if .Values.networkPolicy.enabled }}
{{- $rules := list }}
{{- range $port, $peers := dict "7411" .Values.networkPolicy.clientsFrom "7412" .Values.networkPolicy.metricsFrom }}
  {{- /* A rule with no peers would let in everyone. */}}
  {{- if $peers }}
    {{- $rules = append $rules (dict "from" $peers "ports" (list (dict "port" (int $port)))) }}
  {{- end }}
{{- end }}
{{- if (.Values.followers).count }}
  {{- $own := dict "podSelector" (dict "matchLabels" (include "hashery.selector" . | fromYaml)) }}
  {{- $rules = append $rules (dict "from" (list $own) "ports" (list (dict "port" 7411))) }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hashery.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hashery.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- toYaml $rules | nindent 4 }}
{{- end }}
