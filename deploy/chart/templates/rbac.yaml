{{- range $component := list "controller" "node" }}
{{- $account := (get $.Values $component).serviceAccount }}
{{- if $account.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "zonal.labels" (list $ $component) | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- $controller := dict "root" . "component" "controller" }}
{{ include "zonal.grant" (merge (dict "name" "provisioner") $controller) }}
{{ include "zonal.grant" (merge (dict "name" "attacher") $controller) }}
{{ include "zonal.grant" (merge (dict "name" "resizer") $controller) }}
{{- if include "zonal.snapshots" . }}
{{ include "zonal.grant" (merge (dict "name" "snapshotter") $controller) }}
{{- end }}
{{ include "zonal.grant" (merge (dict "name" "leader-election" "namespace" .Release.Namespace) $controller) }}
{{- if .Values.steward.enabled }}
{{ include "zonal.grant" (merge (dict "name" "steward") $controller) }}
{{ include "zonal.grant" (merge (dict "name" "steward-heartbeats" "namespace" "kube-node-lease") $controller) }}
{{- end }}
{{ include "zonal.grant" (dict "root" . "component" "node" "name" "node") }}
