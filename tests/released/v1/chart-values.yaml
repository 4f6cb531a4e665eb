# A value that also exists in the aws-ebs-csi-driver chart means the same here.

# No image is published: build one from the Dockerfile, push it, and name it here.
image:
  repository: localhost/zonal-csi
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# ebs.csi.aws.com takes over the volumes of aws-ebs-csi-driver.
driverName: zonal.ebs.csi
# The prefix of the objects' names. Empty means zonal-csi.
fullnameOverride: ""
customLabels: {}

# Static keys from a Secret, for clusters with neither IRSA nor Pod Identity.
awsAccessSecret:
  name: ""
  keyId: key_id
  accessKey: access_key

controller:
  replicaCount: 2
  # Empty means the region in instance metadata.
  region: ""
  # Tagged on every volume, so that clusters in one account keep apart.
  k8sTagClusterId: ""
  extraVolumeTags: {}
  defaultFsType: ext4
  # Tags volumes with their claim, and lets tag templates use its name.
  extraCreateMetadata: true
  # The longest that an EC2 read may trail a write. Empty means the driver's default.
  maxReadLag: ""
  logLevel: 2
  loggingFormat: text
  enableMetrics: false
  # These two need enableMetrics and the Prometheus operator.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
  additionalArgs: []
  # The steward gets these three too.
  env: []
  envFrom: []
  volumeMounts: []
  volumes: []
  serviceAccount:
    create: true
    name: zonal-csi-controller
    # For IRSA, set eks.amazonaws.com/role-arn. Pod Identity needs no annotation.
    annotations: {}
  resources:
    requests: {cpu: 10m, memory: 40Mi}
    limits: {memory: 256Mi}
  podDisruptionBudget:
    enabled: true
  hostNetwork: false
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # The chart adds the label selector.
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
    - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  # Applies to every container of the pod.
  containerSecurityContext:
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}

# Frees workloads that a dead node or a full zone has stranded.
steward:
  enabled: true
  additionalArgs: []
  resources:
    requests: {cpu: 10m, memory: 40Mi}
    limits: {memory: 256Mi}

# A sidecar caches the cluster's claims and volumes, so its memory grows with them and has no limit.
sidecars:
  provisioner:
    image: {repository: registry.k8s.io/sig-storage/csi-provisioner, tag: v6.3.0, pullPolicy: IfNotPresent}
    logLevel: 2
    additionalArgs: []
    env: []
    resources:
      requests: {cpu: 10m, memory: 64Mi}
  attacher:
    image: {repository: registry.k8s.io/sig-storage/csi-attacher, tag: v4.12.0, pullPolicy: IfNotPresent}
    logLevel: 2
    additionalArgs: []
    env: []
    resources:
      requests: {cpu: 10m, memory: 64Mi}
  resizer:
    image: {repository: registry.k8s.io/sig-storage/csi-resizer, tag: v2.2.0, pullPolicy: IfNotPresent}
    logLevel: 2
    additionalArgs: []
    env: []
    resources:
      requests: {cpu: 10m, memory: 64Mi}
  snapshotter:
    # Runs it, and makes the snapshot classes, even if Helm does not see the snapshot CRDs.
    forceEnable: false
    image: {repository: registry.k8s.io/sig-storage/csi-snapshotter, tag: v8.6.0, pullPolicy: IfNotPresent}
    logLevel: 2
    additionalArgs: []
    env: []
    resources:
      requests: {cpu: 10m, memory: 64Mi}

node:
  kubeletPath: /var/lib/kubelet
  # Set at most one of these two. Unset, the limit follows the instance's type and interfaces.
  volumeAttachLimit: null
  reservedVolumeAttachments: null
  legacyXFS: false
  logLevel: 2
  loggingFormat: text
  enableMetrics: false
  additionalArgs: []
  env: []
  envFrom: []
  volumeMounts: []
  volumes: []
  serviceAccount:
    create: true
    name: zonal-csi-node
    annotations: {}
  # The limit leaves room for mkfs and fsck, which run in this container.
  resources:
    requests: {cpu: 10m, memory: 24Mi}
    limits: {memory: 512Mi}
  # During a drain the plugin keeps serving, for this long at most, until its volumes are unstaged.
  terminationGracePeriodSeconds: 120
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  hostNetwork: false
  priorityClassName: system-node-critical
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto, hybrid]}
  tolerateAllTaints: true
  # Used when tolerateAllTaints is false. The start-up taint is always tolerated.
  tolerations: []

# Unless a class says otherwise, it is expandable and WaitForFirstConsumer.
storageClasses:
  - name: zonal-gp3
    annotations:
      storageclass.kubernetes.io/is-default-class: "true"
    parameters: {type: gp3, encrypted: "true"}

volumeSnapshotClasses:
  - name: zonal-snapshot
    deletionPolicy: Delete

# Made on Kubernetes 1.34 and later.
volumeAttributesClasses:
  - name: zonal-gp3-baseline
    parameters: {type: gp3, iops: "3000", throughput: "125"}
  - name: zonal-gp3-fast
    parameters: {type: gp3, iops: "6000", throughput: "500"}
