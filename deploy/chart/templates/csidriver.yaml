apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName }}
  labels: {{- include "zonal.labels" (list . "driver") | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  seLinuxMount: true
  {{- if semverCompare ">=1.33.0-0" .Capabilities.KubeVersion.Version }}
  # The attachment limit changes as network interfaces come and go.
  nodeAllocatableUpdatePeriodSeconds: 10
  {{- end }}
