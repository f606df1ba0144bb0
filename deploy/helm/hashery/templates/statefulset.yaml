{{- include "hashery.checks" . }}
{{- $gpu := .Values.gpu }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if $gpu.enabled }}
  {{- $_ := set $resources "limits" (set ($resources.limits | default dict) $gpu.resource 1) }}
  {{- $tolerations = append $tolerations (dict "key" $gpu.resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $nodeSelector := .Values.nodeSelector | default dict }}
{{- if ($gpu.mps).enabled }}
  {{- /* Time-slicing offers resources of the same names. */}}
  {{- $nodeSelector = merge (dict "nvidia.com/mps.capable" "true") $nodeSelector }}
  {{- if hasSuffix ".shared" $gpu.resource }}
    {{- $tolerations = append $tolerations (dict "key" (trimSuffix ".shared" $gpu.resource) "operator" "Exists" "effect" "NoSchedule") }}
  {{- end }}
{{- end }}
{{- $secrets := dict "tls" .Values.tls.secretName "client-ca" .Values.tls.clientCaSecretName "tokens" .Values.tokens.secretName }}
{{- $followers := int (.Values.followers).count }}
{{- $affinity := .Values.affinity }}
{{- if $followers }}
  {{- $_ := set $secrets "follow" .Values.followers.secretName }}
  {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "hashery.selector" . | fromYaml)) }}
  {{- $affinity = $affinity | default (dict "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $apart)))) }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hashery.metadata" . | nindent 2 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: {{ mul .Values.shards (add1 $followers) }}
  # Shards do not depend on each other, so none waits for another's recovery.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "hashery.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hashery.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Services named hashery-* would become HASHERY_* variables, where the server's settings are.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ .Values.runAsUser | default 7411 | int }}
        runAsGroup: 7411
        fsGroup: 7411
        # Otherwise each start would open every data file to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := pick .Values "imagePullSecrets" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" | merge (dict "nodeSelector" $nodeSelector "tolerations" $tolerations "affinity" $affinity) }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: hashery
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if $followers }}
          command: [bash, -c, {{ .Files.Get "files/start_in_group.sh" | toJson }}, start_in_group]
          {{- end }}
          {{- with .Values.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          env:
            # Not `auto`, which would hide a missing GPU.
            - {name: HASHERY_DEVICE, value: {{ ternary "cuda:0" "cpu" $gpu.enabled | quote }}}
            {{- if ($gpu.mps).enabled }}
            # The device plugin adds MPS's variable, its folder and its /dev/shm.
            - {name: HASHERY_MEMORY_LIMIT, value: {{ quote $gpu.mps.memoryLimit }}}
            {{- end }}
            # The volume's root is open to the group. The server makes this for itself alone.
            - {name: HASHERY_DATA_DIR, value: /data/hashery}
            - {name: HASHERY_LISTEN, value: "0.0.0.0:7411"}
            - {name: HASHERY_METRICS_LISTEN, value: "0.0.0.0:7412"}
            # No client shares the pod.
            - {name: HASHERY_SAME_HOST_SOCKET, value: "off"}
            - {name: HASHERY_LOG_FORMAT, value: json}
            {{- if .Values.tls.secretName }}
            - {name: HASHERY_TLS_CERT, value: /etc/hashery/tls/tls.crt}
            - {name: HASHERY_TLS_KEY, value: /etc/hashery/tls/tls.key}
            {{- end }}
            {{- if .Values.tls.clientCaSecretName }}
            - {name: HASHERY_TLS_CLIENT_CA, value: /etc/hashery/client-ca/ca.crt}
            {{- end }}
            {{- if .Values.tokens.secretName }}
            - {name: HASHERY_TOKENS, value: /etc/hashery/tokens/tokens}
            {{- end }}
            {{- if $followers }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_GROUPS, value: {{ include "hashery.groups" . | quote }}}
            {{- if .Values.tls.secretName }}
            - {name: HASHERY_FOLLOW_TLS_CA, value: /etc/hashery/follow/ca.crt}
            {{- end }}
            {{- if .Values.tls.clientCaSecretName }}
            - {name: HASHERY_FOLLOW_TLS_CERT, value: /etc/hashery/follow/tls.crt}
            - {name: HASHERY_FOLLOW_TLS_KEY, value: /etc/hashery/follow/tls.key}
            {{- end }}
            {{- if .Values.tokens.secretName }}
            - {name: HASHERY_FOLLOW_TOKEN_FILE, value: /etc/hashery/follow/token}
            {{- end }}
            {{- end }}
            {{- if .Values.insecure }}
            - {name: HASHERY_INSECURE, value: "true"}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7411}
            - {name: metrics, containerPort: 7412}
          # Opening a GPU comes before the port opens. Recovery comes after, and has no time limit.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders, since a subPath would never show a secret's next version.
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/hashery/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
      {{- if values $secrets | compact }}
      volumes:
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
