{{- define "zonal.classMetadata" -}}
{{- $class := last . -}}
name: {{ $class.name }}
labels:
  {{- include "zonal.labels" (list (first .) "class") | nindent 2 }}
  {{- with $class.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with $class.annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- range .Values.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{- include "zonal.classMetadata" (list $ .) | nindent 2 }}
provisioner: {{ $.Values.driverName }}
{{- $defaults := dict "allowVolumeExpansion" true "volumeBindingMode" "WaitForFirstConsumer" }}
{{ mergeOverwrite $defaults (omit . "name" "annotations" "labels") | toYaml }}
{{- end }}

{{- if include "zonal.snapshots" . }}
{{- range .Values.volumeSnapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {{- include "zonal.classMetadata" (list $ .) | nindent 2 }}
driver: {{ $.Values.driverName }}
{{ omit . "name" "annotations" "labels" | toYaml }}
{{- end }}
{{- end }}

{{- if include "zonal.attributesClasses" . }}
{{- range .Values.volumeAttributesClasses }}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {{- include "zonal.classMetadata" (list $ .) | nindent 2 }}
driverName: {{ $.Values.driverName }}
parameters: {{- toYaml .parameters | nindent 2 }}
{{- end }}
{{- end }}
