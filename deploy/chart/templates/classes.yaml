{{/* Takes (list $ CLASS). */}}
{{- define "zonal.class" -}}
{{- $class := last . -}}
metadata:
  name: {{ $class.name }}
  labels: {{- merge (dict) ($class.labels | default dict) (include "zonal.labels" (list (first .) "class") | fromYaml) | toYaml | nindent 4 }}
  {{- include "zonal.pick" (list $class "annotations") | nindent 2 }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ include "zonal.text" $value | quote }}
  {{- end }}
{{- end }}
{{- with omit $class "name" "annotations" "labels" "parameters" "provisioner" "driver" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/*
Takes (list $ NAME CLASSES), and prints what `is-default-class: auto` comes to for that class. A class that exists
stays as it is. A new one becomes the default unless another is. Under `helm template` no class is seen, and it is the
default, as it was in version 0.1.0.
*/}}
{{- define "zonal.isDefault" -}}
{{- $key := "storageclass.kubernetes.io/is-default-class" }}
{{- $verdict := "true" }}
{{- $own := dict }}
{{- range last . }}
{{- if eq (get (.annotations | default dict) $key) "true" }}{{ $verdict = "" }}{{ end }}
{{- end }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $marks := pick (.metadata.annotations | default dict) $key "storageclass.beta.kubernetes.io/is-default-class" }}
{{- if eq .metadata.name (index $ 1) }}
{{- $own = dict "mark" (get $marks $key) }}
{{- else if has "true" (values $marks) }}
{{- $verdict = "" }}
{{- end }}
{{- end }}
{{- if ne (toJson (first .).Values.mayBecomeDefaultClass) "false" }}{{ empty $own | ternary $verdict $own.mark }}{{ end }}
{{- end }}

{{- if not .Values.nodeComponentOnly }}
{{- $key := "storageclass.kubernetes.io/is-default-class" }}
{{- $classes := .Values.storageClasses | default list }}
{{- if (.Values.defaultStorageClass).enabled }}
{{- $classes = append $classes (dict "name" "ebs-csi-default-sc" "annotations" (dict $key "true")) }}
{{- end }}
{{- range $classes }}
{{- $class := mergeOverwrite (dict "allowVolumeExpansion" true "volumeBindingMode" "WaitForFirstConsumer") (deepCopy .) }}
{{- if eq (get (.annotations | default dict) $key) "auto" }}
{{- $_ := unset $class.annotations $key }}
{{- with include "zonal.isDefault" (list $ .name $classes) }}{{ $_ := set $class.annotations $key . }}{{ end }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
provisioner: {{ $.Values.driverName }}
{{ include "zonal.class" (list $ $class) }}
{{- end }}

{{- if include "zonal.snapshots" . }}
{{- range .Values.volumeSnapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
driver: {{ $.Values.driverName }}
{{ include "zonal.class" (list $ .) }}
{{- end }}
{{- end }}

{{- if include "zonal.groupSnapshots" . }}
{{- range .Values.volumeGroupSnapshotClasses }}
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
driver: {{ $.Values.driverName }}
{{ include "zonal.class" (list $ .) }}
{{- end }}
{{- end }}

{{- if include "zonal.attributesClasses" . }}
{{- range .Values.volumeAttributesClasses }}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
driverName: {{ $.Values.driverName }}
{{ include "zonal.class" (list $ .) }}
{{- end }}
{{- end }}
{{- end }}
