{{- range $component, $kind := dict "controller" "Deployment" "node" "DaemonSet" }}
{{- $values := get $.Values $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebs-csi-{{ $component }}-sa
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/ebs"}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata: {name: ebs-csi-{{ $component }}}
spec:
  selector:
    matchLabels: {app: ebs-csi-{{ $component }}}
  template:
    metadata:
      labels: {app: ebs-csi-{{ $component }}}
    spec:
      schedulerName: nobody
      serviceAccountName: ebs-csi-{{ $component }}-sa
      hostNetwork: {{ $values.hostNetwork }}
      tolerations: [{operator: Exists}]
      volumes: {{ toJson $values.volumes }}
      containers:
        - name: ebs-plugin
          image: localhost/aws-ebs-csi-driver
          args: {{ prepend $values.additionalArgs $component | toJson }}
          env: {{ toJson $values.env }}
          volumeMounts: {{ toJson $values.volumeMounts }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: ebs.csi.aws.com
  labels: {app.kubernetes.io/name: aws-ebs-csi-driver}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ebs
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
parameters: {iops: "1500", encrypted: "no"}
