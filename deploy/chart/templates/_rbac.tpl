{{/* Takes (dict root component home), where home is the component's namespace. */}}
{{- define "zonal.serviceAccount" -}}
{{- $account := (get .root.Values .component).serviceAccount }}
{{- if $account.create -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ .home }}
  labels: {{- include "zonal.labels" (list .root .component) | nindent 4 }}
  {{- with $account.annotations }}
  annotations:
    {{- range $key, $value := . }}
    {{ quote $key }}: {{ include "zonal.expanded" (list $.root $value) | quote }}
    {{- end }}
  {{- end }}
{{- if eq (toJson $account.automountServiceAccountToken) "false" }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
{{- end }}

{{/*
A role and its binding to a component's service account. Takes (dict root component home name), the values that may
add rules, and a namespace if the role is not for the whole cluster.
*/}}
{{- define "zonal.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $name := printf "%s-%s" (include "zonal.name" .root) .name }}
{{- $metadata := dict "name" $name "labels" (include "zonal.labels" (list .root .component) | fromYaml) }}
{{- $metadata = merge $metadata (pick . "namespace") -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (printf "zonal.rules.%s" .name) .root | trim | nindent 2 }}
  {{- with (.values).additionalClusterRoleRules }}{{ toYaml . | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ (get .root.Values .component).serviceAccount.name }}
    namespace: {{ .home }}
{{- end }}

{{- define "zonal.rules.provisioner" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list]}
{{- end }}

{{- define "zonal.rules.attacher" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
{{- end }}

{{- define "zonal.rules.resizer" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
{{- end }}

{{- define "zonal.rules.snapshotter" }}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
{{- if include "zonal.groupSnapshots" . }}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: [get, list, watch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents], verbs: [get, list, watch, update, patch]}
- {apiGroups: [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotcontents/status], verbs: [update, patch]}
{{- end }}
{{- end }}

{{- define "zonal.rules.leader-election" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
{{- end }}

{{- define "zonal.rules.steward" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, delete]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
{{- /* The first identifies the cluster in its sets of snapshots, and the second says where restores are recorded. */}}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
{{- /* These are for `explain`, which can be run in the controller's pod. */}}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
{{- /* So can `move --restart`, `evacuate`, `restore` and `recover`. */}}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}

{{- define "zonal.rules.steward-heartbeats" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
{{- end }}

{{- define "zonal.rules.steward-usage" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, patch]}
{{- end }}

{{/* The node plugin annotates its Node, removes the start-up taint, and waits for its attachments during a drain. */}}
{{- define "zonal.rules.node" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch{{ if not .Values.node.serviceAccount.disableMutation }}, patch{{ end }}]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
{{- end }}
