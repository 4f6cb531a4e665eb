{{- /* Refuses what cannot work, before anything in the cluster is changed. */}}

{{- range include "zonal.foreignValues" . | fromYamlArray }}
{{- if .refused }}{{ fail (printf "%s cannot be set. %s" .key .why) }}{{ end }}
{{- end }}

{{- if regexMatch "/(ebs-csi-driver|eks|provider-aws)/aws-ebs-csi-driver$" .Values.image.repository }}
{{- fail "image.repository is aws-ebs-csi-driver's image. Name that of zonal-csi, and remove image.tag. zonal-csi migrate --values FILE translates a whole file." }}
{{- end }}

{{- if regexMatch ":[^/@]*$" .Values.image.repository }}
{{- fail "image.repository ends in a tag. Put that in image.tag." }}
{{- end }}

{{- $controller := .Values.controller }}
{{- if and (or (eq (toJson ($controller.serviceMonitor).enabled) "true") $controller.prometheusRule.enabled) (not $controller.enableMetrics) }}
{{- fail "controller.serviceMonitor and controller.prometheusRule need controller.enableMetrics=true" }}
{{- end }}

{{- range $name, $sidecar := pick .Values.sidecars "provisioner" "attacher" "resizer" "snapshotter" }}
{{- if and (eq (toJson ($sidecar.leaderElection).enabled) "false") (gt (int $controller.replicaCount) 1) }}
{{- fail (printf "sidecars.%s.leaderElection.enabled can be false only with controller.replicaCount=1" $name) }}
{{- end }}
{{- end }}

{{- /* The containers of a pod share its ports, and pods on the host's network share the host's. */}}
{{- $ports := include "zonal.controllerMetrics" . | fromYaml | values }}
{{- $ports = append $ports (include "zonal.port" (list "controller.health" $controller)) }}
{{- if .Values.steward.enabled }}{{ $ports = append $ports (include "zonal.port" (list "steward.health" .Values.steward)) }}{{ end }}
{{- if .Values.nodeComponentOnly }}{{ $ports = list }}{{ end }}
{{- $groups := list $ports }}
{{- range include "zonal.daemonSets" . | fromYaml }}
{{- $own := list (include "zonal.port" (list "node.health" .)) }}
{{- if .enableMetrics }}{{ $own = append $own (include "zonal.port" (list "node.metrics" .)) }}{{ end }}
{{- if and .hostNetwork $controller.hostNetwork }}{{ $own = concat $own $ports }}{{ end }}
{{- $groups = append $groups $own }}
{{- end }}
{{- range $groups }}
{{- $used := dict }}
{{- range toStrings . }}
{{- if hasKey $used . }}{{ fail (printf "Port %s is used twice. Change it under ports, for the controller, the steward, a sidecar or the node plugin." .) }}{{ end }}
{{- $_ := set $used . true }}
{{- end }}
{{- end }}

{{- /* The chart has one service account, in one namespace, for all the DaemonSets. */}}
{{- range $name, $changes := .Values.additionalDaemonSets }}
{{- range keys (pick $changes "serviceAccount" "namespaceOverride" "additionalClusterRoleRules") }}
{{- fail (printf "additionalDaemonSets.%s.%s cannot be set. Set it under node." $name .) }}
{{- end }}
{{- end }}

{{- /* These two see nothing under `helm template`. */}}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-controller" (include "zonal.name" .)) }}
{{- range (dig "spec" "template" "spec" "containers" (list dict) $installed | first).args }}
{{- if and (hasPrefix "--driver-name=" .) (ne . (printf "--driver-name=%s" $.Values.driverName)) (not (has . ($controller.additionalArgs | default list))) }}
{{- fail (printf "driverName is %s in this release, and its volumes belong to that name. Keep it, or install a second release with another fullnameOverride. If it has no volumes, uninstall it and install again." (trimPrefix "--driver-name=" .)) }}
{{- end }}
{{- end }}

{{- if and (eq .Values.driverName "ebs.csi.aws.com") (not .Values.nodeComponentOnly) }}
{{- $driver := lookup "storage.k8s.io/v1" "CSIDriver" "" .Values.driverName }}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $driver) "aws-ebs-csi-driver" }}
{{- fail "aws-ebs-csi-driver is still installed, and two controllers must never share a driver name. Uninstall it first. zonal-csi migrate prints the steps." }}
{{- end }}
{{- end }}
