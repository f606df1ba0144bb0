{{- define "hashery.domain" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Each shard's pods, the first primary first. Pod i has shard i mod `shards`, so followers come and go at the end. */}}
{{- define "hashery.groups" }}
{{- $shards := int .Values.shards }}
{{- $groups := list }}
{{- range $shard := until $shards }}
  {{- $group := list }}
  {{- range untilStep $shard (int (mul $shards (add1 ($.Values.followers).count))) $shards }}
    {{- $group = append $group (printf "%s-%d.%s:7411" $.Release.Name . (include "hashery.domain" $)) }}
  {{- end }}
  {{- $groups = append $groups (join "," $group) }}
{{- end }}
{{- join ";" $groups }}
{{- end }}
