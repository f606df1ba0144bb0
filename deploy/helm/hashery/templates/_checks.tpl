{{/* Refuses at install what would otherwise show as pods that never start. */}}
{{- define "hashery.checks" }}
{{- /* A pod's revision label adds 11 characters to the name, and may have 63. */}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$" .Release.Name) }}
  {{- fail (printf "release name: got %q, expected a letter and then up to 51 letters, digits and dashes" .Release.Name) }}
{{- end }}
{{- if not .Values.image.repository }}
  {{- fail "image.repository: expected where you pushed the image, since none is published" }}
{{- end }}
{{- if (.Values.gpu.mps).enabled }}
  {{- if not .Values.gpu.enabled }}
    {{- fail "gpu.mps.enabled needs gpu.enabled" }}
  {{- end }}
  {{- if not .Values.gpu.mps.memoryLimit }}
    {{- fail "gpu.mps.memoryLimit: expected a pod's share of the GPU's memory, such as 19GiB; see values.yaml" }}
  {{- end }}
{{- end }}
{{- $tls := .Values.tls }}
{{- if and $tls.clientCaSecretName (not $tls.secretName) }}
  {{- fail "tls.clientCaSecretName needs tls.secretName" }}
{{- end }}
{{- if not (or .Values.insecure (and $tls.secretName (or .Values.tokens.secretName $tls.clientCaSecretName))) }}
  {{- fail "the servers need TLS (tls.secretName) and authentication (tokens.secretName or tls.clientCaSecretName); set insecure=true to do without" }}
{{- end }}
{{- if and (.Values.followers).count (or $tls.secretName .Values.tokens.secretName) (not .Values.followers.secretName) }}
  {{- fail "followers.secretName: expected a secret with what a follower needs to call its primary; see values.yaml" }}
{{- end }}
{{- end }}
