{{/* The flags on which the controller and the steward must agree. */}}
{{- define "zonal.sharedArgs" -}}
{{- $controller := .Values.controller -}}
- --driver-name={{ .Values.driverName }}
- --logging-format={{ $controller.loggingFormat }}
{{- with $controller.k8sTagClusterId }}
- {{ printf "--cluster-id=%s" (include "zonal.expanded" (list $ .)) | quote }}
{{- end }}
{{- with $controller.maxReadLag }}
- --max-read-lag={{ . }}
{{- end }}
{{- with $controller.userAgentExtra }}
- {{ printf "--user-agent-extra=%s" . | quote }}
{{- end }}
{{- if or $controller.sdkDebugLog .Values.debugLogs }}
- --aws-sdk-debug-log
{{- end }}
{{- if $controller.otelTracing }}
- --enable-otel-tracing
{{- end }}
{{- end }}

{{/* The environment of a container that calls EC2. */}}
{{- define "zonal.awsEnv" -}}
env:
  - name: CSI_NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_NAMESPACE
    valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  {{- with .Values.controller.region }}
  - name: AWS_REGION
    value: {{ quote . }}
  {{- end }}
  {{- with .Values.awsAccessSecret }}
  {{- if .name }}
  {{- /* aws-ebs-csi-driver's values name this Secret whether or not it exists. */}}
  {{- $optional := eq .name "aws-secret" }}
  - name: AWS_ACCESS_KEY_ID
    valueFrom: {secretKeyRef: {name: {{ quote .name }}, key: {{ quote .keyId }}, optional: {{ $optional }}}}
  - name: AWS_SECRET_ACCESS_KEY
    valueFrom: {secretKeyRef: {name: {{ quote .name }}, key: {{ quote .accessKey }}, optional: {{ $optional }}}}
  {{- end }}
  {{- end }}
  {{- if .Values.fips }}
  - {name: AWS_USE_FIPS_ENDPOINT, value: "true"}
  {{- end }}
  {{- with (.Values.proxy).http_proxy }}
  - {name: HTTP_PROXY, value: {{ quote . }}}
  - {name: HTTPS_PROXY, value: {{ quote . }}}
  - {name: NO_PROXY, value: {{ $.Values.proxy.no_proxy | default "" | quote }}}
  {{- end }}
  {{- with .Values.controller.otelTracing }}{{ include "zonal.tracingEnv" . | trim | nindent 2 }}{{ end }}
  {{- with .Values.controller.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.controller.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Prints the ports on which the controller's pod serves metrics, by name. A port's name has at most 15 characters. */}}
{{- define "zonal.controllerMetrics" -}}
{{- if .Values.controller.enableMetrics }}
metrics: {{ include "zonal.port" (list "controller.metrics" .Values.controller) }}
{{- if .Values.steward.enabled }}
steward-metrics: {{ include "zonal.port" (list "steward.metrics" .Values.steward) }}
{{- end }}
{{- range $name := list "provisioner" "attacher" "resizer" (include "zonal.snapshots" . | empty | ternary "" "snapshotter") | compact }}
{{- $sidecar := get $.Values.sidecars $name }}
{{- /* A sidecar refuses to start with both of these flags. */}}
{{- if not (regexMatch "-http-endpoint|-metrics-address" (join " " $sidecar.additionalArgs)) }}
{{ $name }}: {{ include "zonal.port" (list (printf "%s.metrics" $name) $sidecar) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ NAME ARGS). */}}
{{- define "zonal.sidecar" -}}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $sidecar := get $root.Values.sidecars $name }}
{{- $election := $sidecar.leaderElection | default dict }}
{{- $port := get (include "zonal.controllerMetrics" $root | fromYaml) $name -}}
- name: csi-{{ $name }}
  {{- include "zonal.image" (list $root $sidecar.image) | nindent 2 }}
  args:
    - --csi-address=/csi/csi.sock
    {{- if ne (toJson $election.enabled) "false" }}
    - --leader-election
    {{- range $key, $value := omit $election "enabled" }}
    {{- with $value }}
    - --leader-election-{{ kebabcase $key }}={{ . }}
    {{- end }}
    {{- end }}
    {{- end }}
    - --kube-api-qps=20
    - --kube-api-burst=100
    {{ include "zonal.logLevel" (list $root $sidecar) }}
    {{- with $port }}
    - --http-endpoint=:{{ . }}
    {{- end }}
    {{- concat (last .) ($sidecar.additionalArgs | default list) | toYaml | nindent 4 }}
  {{- with $port }}
  ports: [{name: {{ $name }}, containerPort: {{ . }}}]
  {{- end }}
  {{- include "zonal.pick" (list $sidecar "env" "resources") | nindent 2 }}
  {{- $context := deepCopy ($root.Values.controller.containerSecurityContext | default dict) }}
  securityContext: {{- mergeOverwrite $context ($sidecar.securityContext | default dict) | toYaml | nindent 4 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}

{{- define "zonal.sidecars" -}}
{{- $metadata := .Values.controller.extraCreateMetadata }}
{{- $provisioner := list "--timeout=60s" "--worker-threads=100" "--strict-topology" }}
{{- $provisioner = append $provisioner (printf "--default-fstype=%s" (.Values.controller.defaultFsType | default "")) }}
{{- $provisioner = append $provisioner (printf "--extra-create-metadata=%t" $metadata) }}
{{- /* The retry interval is short, because a pod waits for every attach and detach. */}}
{{- $attacher := list "--timeout=2m" "--worker-threads=100" "--retry-interval-max=30s" }}
{{- /* Each sync lists every volume in the region, and the default is one a minute. */}}
{{- $attacher = append $attacher "--reconcile-sync=30m" }}
{{- $resizer := list "--timeout=60s" "--workers=100" "--handle-volume-inuse-error=false" }}
{{- $resizer = append $resizer (printf "--extra-modify-metadata=%t" $metadata) }}
{{- $snapshotter := list "--timeout=60s" "--worker-threads=100" (printf "--extra-create-metadata=%t" $metadata) }}
{{- /* The snapshotter has had this gate since version 8.2. */}}
{{- if not (regexMatch "^v([0-7]|8\\.[01])\\." (toString .Values.sidecars.snapshotter.image.tag)) }}
{{- $snapshotter = append $snapshotter (printf "--feature-gates=CSIVolumeGroupSnapshot=%t" (include "zonal.groupSnapshots" . | empty | not)) }}
{{- end }}
{{- include "zonal.sidecar" (list . "provisioner" $provisioner) }}
{{ include "zonal.sidecar" (list . "attacher" $attacher) }}
{{ include "zonal.sidecar" (list . "resizer" $resizer) }}
{{- if include "zonal.snapshots" . }}
{{ include "zonal.sidecar" (list . "snapshotter" $snapshotter) }}
{{- end }}
{{- end }}
