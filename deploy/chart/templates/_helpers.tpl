{{/*
`helm upgrade --reuse-values` renders with the defaults of the chart that was installed before. So a value that is
newer than version 0.1.0 may be missing, and every template has to do without it.
*/}}

{{- define "zonal.name" -}}
{{ .Values.fullnameOverride | default .Chart.Name }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "zonal.selector" -}}
app.kubernetes.io/name: {{ include "zonal.name" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "zonal.labels" -}}
{{ merge (include "zonal.selector" . | fromYaml) ((first .).Values.customLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes (list VALUES KEY...), and prints those of the keys that are set. */}}
{{- define "zonal.pick" -}}
{{- $picked := dict }}
{{- range $key := rest . }}
{{- with get (first $) $key }}{{ $_ := set $picked $key . }}{{ end }}
{{- end }}
{{- with $picked }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* Prints a string, or a number or boolean as it was typed. */}}
{{- define "zonal.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* Takes (list $ TEXT). Text that refers to Helm's objects is a template. Other braces may be meant for another tool. */}}
{{- define "zonal.expanded" -}}
{{- $text := include "zonal.text" (last .) }}
{{- if regexMatch "\\{\\{.*\\.(Values|Release|Chart)\\b" $text }}{{ tpl $text (first .) }}{{ else }}{{ $text }}{{ end }}
{{- end }}

{{/* Prints the entries of foreign-values.yaml whose values are set. */}}
{{- define "zonal.foreignValues" -}}
{{- $set := list }}
{{- range .Files.Get "foreign-values.yaml" | fromYamlArray }}
{{- $value := $.Values }}
{{- range splitList "." .key }}{{ $value = and $value (get $value .) }}{{ end }}
{{- if $value }}{{ $set = append $set . }}{{ end }}
{{- end }}
{{- toYaml $set }}
{{- end }}

{{/* Takes (list $ IMAGE). */}}
{{- define "zonal.image" -}}
{{- $root := first . }}
{{- $image := last . }}
{{- $name := printf "%s:%s" $image.repository (include "zonal.text" ($image.tag | default $root.Chart.AppVersion)) }}
{{- with $root.Values.image.containerRegistry }}{{ $name = printf "%s/%s" (trimSuffix "/" .) $name }}{{ end -}}
image: {{ quote $name }}
imagePullPolicy: {{ $image.pullPolicy | default $root.Values.image.pullPolicy | default "IfNotPresent" }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list $ VALUES). */}}
{{- define "zonal.logLevel" -}}
- --v={{ (first .).Values.debugLogs | default false | ternary 7 (last .).logLevel }}
{{- end }}

{{/* Takes (list NAME VALUES), where NAME is such as node.health. */}}
{{- define "zonal.port" -}}
{{- $defaults := dict "controller.health" 9808 "controller.metrics" 3301 "steward.health" 9811 "steward.metrics" 3303
  "node.health" 9810 "node.metrics" 3302 "provisioner.metrics" 3305 "attacher.metrics" 3307 "resizer.metrics" 3304
  "snapshotter.metrics" 3306 }}
{{- get ((last .).ports | default dict) (first . | splitList "." | last) | default (get $defaults (first .)) }}
{{- end }}

{{/* Takes the port's name. The probes do not depend on EC2, so an EC2 outage restarts no container. */}}
{{- define "zonal.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Takes the values of `otelTracing`. */}}
{{- define "zonal.tracingEnv" -}}
{{- with .otelServiceName }}
- {name: OTEL_SERVICE_NAME, value: {{ quote . }}}
{{- end }}
{{- with .otelExporterEndpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- end }}

{{/*
Takes (list $ COMPONENT VALUES). In aws-ebs-csi-driver's place, the pods have its label `app` too, so that affinities
and network policies that were written for it still select them.
*/}}
{{- define "zonal.podLabels" -}}
{{- $root := first . }}
{{- $labels := merge (include "zonal.selector" (initial .) | fromYaml) ((last .).podLabels | default dict) ($root.Values.customLabels | default dict) }}
{{- if eq $root.Values.driverName "ebs.csi.aws.com" }}
{{- $labels = merge $labels (dict "app" (printf "ebs-csi-%s" (index . 1))) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* Takes (list $ VALUES), and prints the fields that the controller's pod and the node plugin's fill alike. */}}
{{- define "zonal.pod" -}}
{{- $values := last . -}}
serviceAccountName: {{ $values.serviceAccount.name }}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{ include "zonal.pick" (list $values "affinity" "dnsConfig" "dnsPolicy" "hostNetwork" "initContainers" "priorityClassName" "securityContext") }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - {{ kindIs "string" . | ternary (dict "name" .) . | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not empty when the cluster has the snapshot CRDs, or the snapshotter has forceEnable. */}}
{{- define "zonal.snapshots" -}}
{{- if or .Values.sidecars.snapshotter.forceEnable (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") }}yes{{ end }}
{{- end }}

{{/* Not empty when group snapshots are on. Without their API, they can keep a snapshotter from taking any snapshot. */}}
{{- define "zonal.groupSnapshots" -}}
{{- $wanted := .Values.sidecars.snapshotter.groupSnapshots }}
{{- if not (kindIs "bool" $wanted) }}{{ $wanted = .Capabilities.APIVersions.Has "groupsnapshot.storage.k8s.io/v1" }}{{ end }}
{{- if and $wanted (include "zonal.snapshots" .) }}yes{{ end }}
{{- end }}

{{/* Not empty when the cluster has the stable VolumeAttributesClass API. */}}
{{- define "zonal.attributesClasses" -}}
{{- if semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version }}yes{{ end }}
{{- end }}

{{/* Prints the values of each DaemonSet, by its component. */}}
{{- define "zonal.daemonSets" -}}
{{- $sets := dict "node" .Values.node }}
{{- range $name, $changes := .Values.additionalDaemonSets }}
{{- $base := $.Values.node }}
{{- if pick $changes "volumeAttachLimit" "reservedVolumeAttachments" }}
{{- $base = omit $base "volumeAttachLimit" "reservedVolumeAttachments" }}
{{- end }}
{{- $_ := set $sets (printf "node-%s" $name) (mergeOverwrite (deepCopy $base) $changes) }}
{{- end }}
{{- range $component, $values := $sets }}
{{- $_ := set $sets $component (merge (dict "namespace" ($values.namespaceOverride | default $.Release.Namespace)) $values) }}
{{- if eq (toJson $values.enableLinux) "false" }}{{ $_ := unset $sets $component }}{{ end }}
{{- end }}
{{- toYaml $sets }}
{{- end }}
