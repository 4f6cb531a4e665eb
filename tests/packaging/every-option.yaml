# Values that reach the branches of the chart that the defaults do not.
driverName: ebs.csi.aws.com
fullnameOverride: ebs
customLabels: {team: storage}
imagePullSecrets: [{name: registry}]
awsAccessSecret: {name: aws-secret}
controller:
  region: eu-west-1
  k8sTagClusterId: prod
  extraVolumeTags: {owner: "a team: #1", claim: "{{ .PVCName }}"}
  maxReadLag: 20s
  loggingFormat: json
  userAgentExtra: team/storage
  sdkDebugLog: true
  otelTracing: {otelServiceName: controller, otelExporterEndpoint: "http://localhost:4317"}
  podDisruptionBudget: {minAvailable: 1}
  revisionHistoryLimit: 0
  enableMetrics: true
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  additionalArgs: [--force-detach-after=30m]
  env: [{name: AWS_USE_FIPS_ENDPOINT, value: "true"}]
  envFrom: [{configMapRef: {name: proxy}}]
  volumes: [{name: roots, configMap: {name: roots}}]
  volumeMounts: [{name: roots, mountPath: /roots}]
  podLabels: {tier: system}
  podAnnotations: {note: text}
  nodeSelector: {pool: system}
  serviceAccount:
    annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/zonal-csi", note: "{{ for another tool }}"}
steward:
  copyRegions: {eu-central-1: alias/backups, eu-north-1: ""}
sidecars:
  snapshotter: {forceEnable: true, env: [{name: GOMAXPROCS, value: "2"}]}
node:
  kubeletPath: /data/kubelet/
  reservedVolumeAttachments: 0
  legacyXFS: true
  metadataSources: kubernetes
  otelTracing: {otelServiceName: node}
  updateStrategy: {type: OnDelete}
  enableMetrics: true
  envFrom: [{configMapRef: {name: proxy}}]
  podLabels: {tier: system}
  podAnnotations: {note: text}
  tolerateAllTaints: false
  tolerations: [{key: dedicated, operator: Exists}]
  serviceAccount: {create: false, name: existing}
storageClasses:
  - name: kept
    labels: {tier: archive}
    reclaimPolicy: Retain
    allowVolumeExpansion: false
    mountOptions: [noatime]
    parameters: {type: sc1}
volumeSnapshotClasses:
  - {name: kept, deletionPolicy: Retain, parameters: {fastSnapshotRestoreAvailabilityZones: eu-west-1a}}
volumeAttributesClasses:
  - {name: provisioned, parameters: {type: io2, iops: "8000"}}
