{{- $node := dict "root" . "component" "node" "home" (.Values.node.namespaceOverride | default .Release.Namespace) }}
{{- $controller := dict "root" . "component" "controller" "home" .Release.Namespace }}
{{ include "zonal.serviceAccount" $node }}
{{ include "zonal.grant" (merge (dict "name" "node" "values" .Values.node) $node) }}
{{- if not .Values.nodeComponentOnly }}
{{ include "zonal.serviceAccount" $controller }}
{{- range list "provisioner" "attacher" "resizer" (include "zonal.snapshots" . | empty | ternary "" "snapshotter") | compact }}
{{ include "zonal.grant" (merge (dict "name" . "values" (get $.Values.sidecars .)) $controller) }}
{{- end }}
{{ include "zonal.grant" (merge (dict "name" "leader-election" "namespace" .Release.Namespace) $controller) }}
{{- if .Values.steward.enabled }}
{{ include "zonal.grant" (merge (dict "name" "steward" "values" .Values.steward) $controller) }}
{{ include "zonal.grant" (merge (dict "name" "steward-heartbeats" "namespace" "kube-node-lease") $controller) }}
{{ include "zonal.grant" (merge (dict "name" "steward-usage" "namespace" .Release.Namespace) $controller) }}
{{- end }}
{{- end }}
