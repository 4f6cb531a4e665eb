{{- if not .Values.nodeComponentOnly -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName }}
  labels: {{- include "zonal.labels" (list . "driver") | nindent 4 }}
  annotations:
    zonal.ebs.csi/namespace: {{ .Release.Namespace | quote }}
spec:
  attachRequired: true
  podInfoOnMount: false
  {{- if not .Values.useOldCSIDriver }}
  fsGroupPolicy: File
  {{- end }}
  seLinuxMount: true
  {{- $period := toJson .Values.nodeAllocatableUpdatePeriodSeconds }}
  {{- if and (ne $period "0") (semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version) }}
  # The attachment limit changes as network interfaces come and go.
  nodeAllocatableUpdatePeriodSeconds: {{ has $period (list "null" "-1") | ternary "10" $period }}
  {{- end }}
{{- end }}
