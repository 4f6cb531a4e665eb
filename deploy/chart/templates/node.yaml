{{- range $name, $node := include "zonal.daemonSets" . | fromYaml }}
{{- $component := list $ $name }}
{{- $driver := $.Values.driverName }}
{{- $kubelet := clean $node.kubeletPath }}
{{- $health := include "zonal.port" (list "node.health" $node) }}
{{- $metrics := include "zonal.port" (list "node.metrics" $node) }}
{{- $hasLimit := not (has (toJson $node.volumeAttachLimit) (list "null" "-1")) }}
{{- $hasReserve := not (has (toJson $node.reservedVolumeAttachments) (list "null" "-1")) }}
{{- if and $hasLimit $hasReserve }}
{{- fail "set node.volumeAttachLimit or node.reservedVolumeAttachments, not both" }}
{{- end }}
{{- if contains "metadata-labeler" ($node.metadataSources | default "") }}
{{- fail "node.metadataSources cannot have metadata-labeler, which is not supported. Use imds, kubernetes or both." }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "zonal.name" $ }}-{{ $name }}
  namespace: {{ $node.namespace }}
  labels: {{- include "zonal.labels" $component | nindent 4 }}
  {{- with $node.daemonSetAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if not (kindIs "invalid" $node.revisionHistoryLimit) }}
  revisionHistoryLimit: {{ $node.revisionHistoryLimit }}
  {{- end }}
  {{- /* The default's rollingUpdate is merged into any strategy, and Kubernetes takes it only with that type. */}}
  updateStrategy: {{- eq (toString ($node.updateStrategy).type) "OnDelete" | ternary (dict "type" "OnDelete") $node.updateStrategy | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "zonal.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "zonal.podLabels" (append $component $node) | nindent 8 }}
        {{- /* The steward finds the pods by this, to read the volumes' usage from their health port. */}}
        zonal.ebs.csi/node-plugin: {{ quote $driver }}
      {{- with $node.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "zonal.pod" (list $ $node) | nindent 6 }}
      terminationGracePeriodSeconds: {{ $node.terminationGracePeriodSeconds }}
      tolerations:
        {{- if $node.tolerateAllTaints }}
        - operator: Exists
        {{- else }}
        {{- /* An autoscaler would otherwise evict the plugin before it has unmounted the node's volumes. */}}
        {{- range list (printf "%s/agent-not-ready" $driver) "ToBeDeletedByClusterAutoscaler" "karpenter.sh/disrupted" "karpenter.sh/disruption" }}
        - {key: {{ . }}, operator: Exists}
        {{- end }}
        {{- with $node.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- end }}
      containers:
        - name: node
          {{- include "zonal.image" (list $ $.Values.image) | nindent 10 }}
          args:
            - node
            - --endpoint=unix:///csi/csi.sock
            - --kubelet-registration-path={{ $kubelet }}/plugins/{{ $driver }}/csi.sock
            - --health-endpoint=:{{ $health }}
            - --shutdown-timeout={{ max 1 (sub $node.terminationGracePeriodSeconds 5) }}s
            - --logging-format={{ $node.loggingFormat }}
            {{ include "zonal.logLevel" (list $ $node) }}
            - --driver-name={{ $driver }}
            {{- if $hasLimit }}
            - --volume-attach-limit={{ $node.volumeAttachLimit }}
            {{- end }}
            {{- if $hasReserve }}
            - --reserved-volume-attachments={{ $node.reservedVolumeAttachments }}
            {{- end }}
            {{- with $node.metadataSources }}
            - {{ printf "--metadata-sources=%s" . | quote }}
            {{- end }}
            {{- if $node.legacyXFS }}
            - --legacy-xfs
            {{- end }}
            {{- if $node.otelTracing }}
            - --enable-otel-tracing
            {{- end }}
            {{- if $node.enableMetrics }}
            - --http-endpoint=:{{ $metrics }}
            - --csi-mount-point-prefix={{ $kubelet }}/plugins/kubernetes.io/csi/{{ $driver }}/
            {{- end }}
            {{- with $node.additionalArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: CSI_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if $.Values.node.serviceAccount.disableMutation }}
            - {name: DISABLE_TAINT_WATCHER, value: "true"}
            {{- end }}
            {{- with $node.otelTracing }}{{ include "zonal.tracingEnv" . | trim | nindent 12 }}{{ end }}
            {{- with $node.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with $node.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, containerPort: {{ $health }}}
            {{- if $node.enableMetrics }}
            - {name: metrics, containerPort: {{ $metrics }}}
            {{- end }}
          {{- include "zonal.probes" "health" | nindent 10 }}
          resources: {{- toYaml $node.resources | nindent 12 }}
          {{- $context := dict "privileged" true "runAsUser" 0 "runAsGroup" 0 "readOnlyRootFilesystem" true }}
          securityContext: {{- mergeOverwrite $context ($node.containerSecurityContext | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: kubelet, mountPath: {{ $kubelet }}, mountPropagation: Bidirectional}
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: devices, mountPath: /dev}
            {{- with $node.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: kubelet
          hostPath: {path: {{ $kubelet }}, type: Directory}
        - name: socket
          hostPath: {path: {{ $kubelet }}/plugins/{{ $driver }}, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: {{ $kubelet }}/plugins_registry, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        {{- with $node.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
