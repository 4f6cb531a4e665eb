{{- if not .Values.nodeComponentOnly }}
{{- $controller := .Values.controller }}
{{- $component := list . "controller" }}
{{- $metrics := include "zonal.controllerMetrics" . | fromYaml }}
{{- $health := include "zonal.port" (list "controller.health" $controller) }}
{{- $stewardHealth := include "zonal.port" (list "steward.health" .Values.steward) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "zonal.name" . }}-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
  {{- with $controller.deploymentAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ $controller.replicaCount }}
  {{- if not (kindIs "invalid" $controller.revisionHistoryLimit) }}
  revisionHistoryLimit: {{ $controller.revisionHistoryLimit }}
  {{- end }}
  strategy: {{- $controller.updateStrategy | default (dict "rollingUpdate" (dict "maxUnavailable" 1)) | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "zonal.podLabels" (append $component $controller) | nindent 8 }}
      annotations:
        {{- merge (dict "kubectl.kubernetes.io/default-container" "controller") ($controller.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "zonal.pod" (list . $controller) | nindent 6 }}
      {{- include "zonal.pick" (list $controller "tolerations") | nindent 6 }}
      {{- with $controller.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- list (set (deepCopy .) "labelSelector" (dict "matchLabels" (include "zonal.selector" $component | fromYaml))) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          {{- include "zonal.image" (list . .Values.image) | nindent 10 }}
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
            - --health-endpoint=:{{ $health }}
            {{ include "zonal.logLevel" (list . $controller) }}
            {{- include "zonal.sharedArgs" . | nindent 12 }}
            {{- range $key, $value := $controller.extraVolumeTags }}
            - {{ printf "--extra-tags=%s=%s" $key (include "zonal.text" $value) | quote }}
            {{- end }}
            {{- with $metrics.metrics }}
            - --http-endpoint=:{{ . }}
            {{- end }}
            {{- with $controller.additionalArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "zonal.awsEnv" . | nindent 10 }}
          ports:
            - {name: health, containerPort: {{ $health }}}
            {{- with $metrics.metrics }}
            - {name: metrics, containerPort: {{ . }}}
            {{- end }}
          {{- include "zonal.probes" "health" | nindent 10 }}
          resources: {{- toYaml $controller.resources | nindent 12 }}
          securityContext: {{- toYaml $controller.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- with $controller.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if .Values.steward.enabled }}
        - name: steward
          {{- include "zonal.image" (list . .Values.image) | nindent 10 }}
          args:
            - steward
            - --health-endpoint=:{{ $stewardHealth }}
            {{- if .Values.debugLogs }}
            {{ include "zonal.logLevel" (list . $controller) }}
            {{- end }}
            {{- include "zonal.sharedArgs" . | nindent 12 }}
            {{- with get $metrics "steward-metrics" }}
            - --http-endpoint=:{{ . }}
            {{- end }}
            {{- with .Values.node.namespaceOverride }}
            - --node-plugin-namespace={{ . }}
            {{- end }}
            {{- with .Values.steward.maxGrowUpTo }}
            - {{ printf "--max-grow-up-to=%s" . | quote }}
            {{- end }}
            {{- range $region, $key := .Values.steward.copyRegions }}
            - {{ printf "--copy-region=%s=%s" $region ($key | default "") | quote }}
            {{- end }}
            {{- with .Values.steward.additionalArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "zonal.awsEnv" . | nindent 10 }}
          ports:
            - {name: steward-health, containerPort: {{ $stewardHealth }}}
            {{- with get $metrics "steward-metrics" }}
            - {name: steward-metrics, containerPort: {{ . }}}
            {{- end }}
          {{- include "zonal.probes" "steward-health" | nindent 10 }}
          resources: {{- toYaml .Values.steward.resources | nindent 12 }}
          securityContext: {{- toYaml $controller.containerSecurityContext | nindent 12 }}
          {{- with $controller.volumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- end }}
        {{- include "zonal.sidecars" . | nindent 8 }}
      volumes:
        - {{ merge (dict "name" "socket") ($controller.socketDirVolume | default (dict "emptyDir" dict)) | toJson }}
        {{- with $controller.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- $budget := $controller.podDisruptionBudget }}
{{- if and $budget.enabled (gt (int $controller.replicaCount) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "zonal.name" . }}-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
spec:
  {{- if and $budget.maxUnavailable $budget.minAvailable }}
  {{- fail "set controller.podDisruptionBudget.maxUnavailable or minAvailable, not both" }}
  {{- end }}
  {{ include "zonal.pick" (list $budget "maxUnavailable" "minAvailable") | default "maxUnavailable: 1" }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy | default "AlwaysAllow" }}
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
{{- end }}
{{- end }}
