{{/* Takes (dict root component namespace ports values). */}}
{{- define "zonal.scraping" -}}
{{- $root := .root }}
{{- $component := list $root .component }}
{{- $name := printf "%s-%s" (include "zonal.name" $root) .component }}
{{- $monitor := mergeOverwrite (deepCopy $root.Values.controller.serviceMonitor) (.values.serviceMonitor | default dict) }}
{{- $isMonitored := eq (toString $monitor.enabled) "auto" | ternary ($root.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") $monitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "zonal.selector" $component | nindent 4 }}
  ports:
    {{- range $portName, $port := .ports }}
    - {name: {{ $portName }}, port: {{ $port }}}
    {{- end }}
{{- if .values.enablePrometheusAnnotations }}
{{- /* The annotations can name only one port. */}}
{{- range $portName, $port := .ports }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ trimSuffix "-metrics" $portName }}
  namespace: {{ $.namespace }}
  labels: {{- include "zonal.labels" (list $root "annotated") | nindent 4 }}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ quote $port }}}
spec:
  clusterIP: None
  selector: {{- include "zonal.selector" $component | nindent 4 }}
  ports: [{name: metrics, port: {{ $port }}}]
{{- end }}
{{- end }}
{{- if or $isMonitored $monitor.forceEnable }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .namespace }}
  labels: {{- merge (dict) ($monitor.labels | default dict) (include "zonal.labels" $component | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
  endpoints:
    {{- range keys .ports | sortAlpha }}
    - {port: {{ . }}, interval: {{ $monitor.interval }}}
    {{- end }}
{{- end }}
{{- end }}

{{- if and .Values.controller.enableMetrics (not .Values.nodeComponentOnly) }}
{{- $ports := include "zonal.controllerMetrics" . | fromYaml }}
{{- include "zonal.scraping" (dict "root" . "component" "controller" "namespace" .Release.Namespace "ports" $ports "values" .Values.controller) }}
{{- end }}

{{- range $name, $node := include "zonal.daemonSets" . | fromYaml }}
{{- if $node.enableMetrics }}
{{- $ports := dict "metrics" (include "zonal.port" (list "node.metrics" $node)) }}
{{- include "zonal.scraping" (dict "root" $ "component" $name "namespace" $node.namespace "ports" $ports "values" $node) }}
{{- end }}
{{- end }}

{{- $rule := .Values.controller.prometheusRule }}
{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "zonal.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "zonal.labels" (list . "controller") | nindent 4 }}
    {{- with $rule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- (.Files.Get "alerts.yaml" | fromYaml).groups | toYaml | nindent 4 }}
    {{- if .Values.steward.enabled }}
    {{- (.Files.Get "steward-alerts.yaml" | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
