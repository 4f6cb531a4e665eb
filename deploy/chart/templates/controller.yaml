{{- $controller := .Values.controller }}
{{- $component := list . "controller" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "zonal.name" . }}-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
spec:
  replicas: {{ $controller.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "zonal.labels" $component | nindent 8 }}
        {{- with $controller.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        {{- merge (dict "kubectl.kubernetes.io/default-container" "controller") $controller.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $controller.serviceAccount.name }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $controller.nodeSelector | toYaml | nindent 8 }}
      {{- include "zonal.pick" (list $controller "affinity" "hostNetwork" "priorityClassName" "securityContext" "tolerations") | nindent 6 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $controller.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $selector := dict "labelSelector" (dict "matchLabels" (include "zonal.selector" $component | fromYaml)) }}
        {{- range . }}
        {{- list (merge (deepCopy .) $selector) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          {{- include "zonal.image" . | nindent 10 }}
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
            - --health-endpoint=:9808
            - --logging-format={{ $controller.loggingFormat }}
            - --v={{ $controller.logLevel }}
            {{- include "zonal.sharedArgs" . | nindent 12 }}
            {{- range $key, $value := $controller.extraVolumeTags }}
            - {{ printf "--extra-tags=%s=%s" $key $value | quote }}
            {{- end }}
            {{- if $controller.enableMetrics }}
            - --http-endpoint=:3301
            {{- end }}
            {{- with $controller.additionalArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "zonal.awsEnv" . | nindent 10 }}
          ports:
            - {name: health, containerPort: 9808}
            {{- if $controller.enableMetrics }}
            - {name: metrics, containerPort: 3301}
            {{- end }}
          {{- include "zonal.probes" "health" | nindent 10 }}
          resources: {{- toYaml $controller.resources | nindent 12 }}
          securityContext: {{- toYaml $controller.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- with $controller.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if .Values.steward.enabled }}
        - name: steward
          {{- include "zonal.image" . | nindent 10 }}
          args:
            - steward
            - --health-endpoint=:9809
            {{- include "zonal.sharedArgs" . | nindent 12 }}
            {{- if $controller.enableMetrics }}
            - --http-endpoint=:3303
            {{- end }}
            {{- with .Values.steward.additionalArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "zonal.awsEnv" . | nindent 10 }}
          ports:
            - {name: steward-health, containerPort: 9809}
            {{- if $controller.enableMetrics }}
            - {name: steward-metrics, containerPort: 3303}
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
        - {name: socket, emptyDir: {}}
        {{- with $controller.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if and $controller.podDisruptionBudget.enabled (gt (int $controller.replicaCount) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "zonal.name" . }}-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
{{- end }}
