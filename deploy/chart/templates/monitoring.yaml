{{- $monitor := .Values.controller.serviceMonitor }}
{{- $rule := .Values.controller.prometheusRule }}
{{- if and (or $monitor.enabled $rule.enabled) (not .Values.controller.enableMetrics) }}
{{- fail "controller.serviceMonitor and controller.prometheusRule need controller.enableMetrics=true" }}
{{- end }}

{{- range $name := list "controller" "node" }}
{{- $component := list $ $name }}
{{- $hasSteward := and (eq $name "controller") $.Values.steward.enabled }}
{{- if (get $.Values $name).enableMetrics }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "zonal.name" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "zonal.selector" $component | nindent 4 }}
  ports:
    - {name: metrics, port: {{ eq $name "node" | ternary 3302 3301 }}}
    {{- if $hasSteward }}
    - {name: steward-metrics, port: 3303}
    {{- end }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "zonal.name" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "zonal.labels" $component | nindent 4 }}
    {{- with $monitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $monitor.interval }}}
    {{- if $hasSteward }}
    - {port: steward-metrics, interval: {{ $monitor.interval }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}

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
