# docs/chart-values.md is generated from this file: a comment directly above a key describes that value.

image:
  # The driver's image. No image is published, so push your own and name it here.
  repository: localhost/zonal-csi
  # Empty means the chart's appVersion.
  tag: ""
  # The pull policy of the driver's image.
  pullPolicy: IfNotPresent
  # A mirror's host and path, which is put in front of the repository of every image, the sidecars' too.
  containerRegistry: ""
# Secrets for pulling the images, each as a name or as `{name: NAME}`.
imagePullSecrets: []

# Set this to `ebs.csi.aws.com` to take over the volumes of aws-ebs-csi-driver. An upgrade cannot change it.
driverName: zonal.ebs.csi
# The prefix of the objects' names. Empty means `zonal-csi`.
fullnameOverride: ""
# More labels for every object.
customLabels: {}
# Installs only the node plugin, for a cluster whose controller runs elsewhere.
nodeComponentOnly: false
# Sets every container's log level to 7, and logs each call to EC2.
debugLogs: false
# Uses the FIPS endpoints of EC2 and STS. The driver's own TLS library is not a validated module.
fips: false
# How often the kubelet asks for a node's attachment limit again, from Kubernetes 1.33. The least is 10, and 0 means never.
nodeAllocatableUpdatePeriodSeconds: 10
# Leaves `fsGroupPolicy` out of the CSIDriver object, so that Kubernetes' default applies.
useOldCSIDriver: false

proxy:
  # The URL of a proxy for the calls to EC2 and STS.
  http_proxy: ""
  # The hosts that bypass it, separated by commas.
  no_proxy: ""

awsAccessSecret:
  # A Secret with access keys, for clusters with neither Pod Identity nor IRSA. It must exist, unless it is named `aws-secret`.
  name: ""
  # The Secret's key that holds the access key's id.
  keyId: key_id
  # The Secret's key that holds the secret access key.
  accessKey: access_key

controller:
  # How many controller pods run. One at a time is the leader.
  replicaCount: 2
  # Empty means the region in instance metadata.
  region: ""
  # Every volume is tagged with this id, so that clusters in one AWS account can tell their volumes apart. It may be a Helm template.
  k8sTagClusterId: ""
  # More tags for every volume and snapshot.
  extraVolumeTags: {}
  # The filesystem of a volume whose StorageClass names none.
  defaultFsType: ext4
  # Tags each volume with the name and namespace of its claim, and lets tag templates use them.
  extraCreateMetadata: true
  # The longest that EC2 may take to show a change in its Describe calls. Empty means the driver's default.
  maxReadLag: ""
  # Text to add to the User-Agent of calls to AWS.
  userAgentExtra: ""
  # The log verbosity.
  logLevel: 2
  # `text` or `json`, for the steward too.
  loggingFormat: text
  # Logs each call to EC2, without its content.
  sdkDebugLog: false
  # Set `otelServiceName` and `otelExporterEndpoint` here to export traces.
  otelTracing: {}
  # Serves the metrics of the controller, the steward and the sidecars.
  enableMetrics: false
  # Adds a Service with `prometheus.io` annotations for each of those ports.
  enablePrometheusAnnotations: false
  serviceMonitor:
    # Creates ServiceMonitors for the controller and the node plugin. `auto` does so if metrics are on and the Prometheus operator's API is served.
    enabled: false
    # More labels for them.
    labels: {}
    # How often Prometheus scrapes.
    interval: 30s
  prometheusRule:
    # Creates the alerts. This needs `enableMetrics` and the Prometheus operator.
    enabled: false
    # More labels for the PrometheusRule.
    labels: {}
  # The controller's ports. With `hostNetwork`, each port of the pod must be free on its node.
  ports: {health: 9808, metrics: 3301}
  # More flags for the controller.
  additionalArgs: []
  # More environment variables for the controller and the steward.
  env: []
  # ConfigMaps and Secrets that add to the environment of both.
  envFrom: []
  # More mounts for both.
  volumeMounts: []
  # More volumes for the pod.
  volumes: []
  # The volume that holds the CSI socket. Empty means an `emptyDir`.
  socketDirVolume: {}
  # Containers that run before the others.
  initContainers: []
  serviceAccount:
    # Whether the chart creates the service account.
    create: true
    # Its name, which Pod Identity and IRSA refer to.
    name: zonal-csi-controller
    # For IRSA, set `eks.amazonaws.com/role-arn`. The values may be Helm templates.
    annotations: {}
    # If this is false, mount a token yourself.
    automountServiceAccountToken: true
  # The resources of the controller's container.
  resources: {requests: {cpu: 10m, memory: 40Mi}, limits: {memory: 256Mi}}
  podDisruptionBudget:
    # Creates a disruption budget if there is more than one replica.
    enabled: true
    # Set this or the next. With neither, one pod may be unavailable.
    maxUnavailable: null
    # How many pods must stay available.
    minAvailable: null
    # Whether a pod that is not ready may always be evicted.
    unhealthyPodEvictionPolicy: AlwaysAllow
  # The Deployment's strategy. Empty means a rolling update of one pod at a time.
  updateStrategy: {}
  # How many old ReplicaSets are kept. Null means Kubernetes' default.
  revisionHistoryLimit: null
  # Runs the pod in its node's network, where instance metadata answers even with a hop limit of 1.
  hostNetwork: false
  # The pod's DNS policy. Empty means Kubernetes' default.
  dnsPolicy: ""
  # The pod's DNS configuration.
  dnsConfig: {}
  # The pod's priority class.
  priorityClassName: system-cluster-critical
  # More annotations for the Deployment.
  deploymentAnnotations: {}
  # More annotations for the pods.
  podAnnotations: {}
  # More labels for the pods.
  podLabels: {}
  # The labels that a node must have, besides being Linux.
  nodeSelector: {}
  # The pod's affinity.
  affinity: {}
  # The pod's tolerations. By default a pod on a silent node is replaced after 10 s, not 300, in case a lost zone has both.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  # By default, the pods prefer different zones and nodes. The chart sets each constraint's `labelSelector`.
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
    - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
  # The pod's security context. By default, it runs as user 65532 with the runtime's seccomp profile.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  # The security context of each container of the pod. By default, it has a read-only root and no capabilities.
  containerSecurityContext:
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}

steward:
  # Runs the steward, which gets pods running again when their node has died or their zone has no room, grows volumes, and takes scheduled snapshots.
  enabled: true
  # The most that any volume is grown to, such as `4Ti`, whatever its claim or its class asks for.
  maxGrowUpTo: ""
  # The regions that schedules may copy snapshots to, each with its KMS key, or `""` for its default key: `{us-west-2: ""}`.
  copyRegions: {}
  # The steward's ports.
  ports: {health: 9811, metrics: 3303}
  # More flags for the steward.
  additionalArgs: []
  # More rules for its ClusterRole.
  additionalClusterRoleRules: []
  # The resources of its container.
  resources: {requests: {cpu: 10m, memory: 40Mi}, limits: {memory: 256Mi}}

sidecars:
  provisioner:
    # The sidecar's image.
    image: {repository: registry.k8s.io/sig-storage/csi-provisioner, tag: v6.4.1, pullPolicy: IfNotPresent}
    # Its log verbosity.
    logLevel: 2
    # Its port for metrics.
    ports: {metrics: 3305}
    # More flags, which win over the chart's.
    additionalArgs: []
    # More rules for its ClusterRole, such as one that lets it read Secrets.
    additionalClusterRoleRules: []
    # More environment variables.
    env: []
    # It takes `enabled`, `leaseDuration`, `renewDeadline` and `retryPeriod`. Only a single replica can do without.
    leaderElection: {enabled: true}
    # Changes to `controller.containerSecurityContext` for this container.
    securityContext: {}
    # There is no memory limit, because a sidecar caches the cluster's claims and volumes, and grows with them.
    resources: {requests: {cpu: 10m, memory: 64Mi}}
  # It takes the same values as the provisioner. Its port for metrics is 3307.
  attacher:
    image: {repository: registry.k8s.io/sig-storage/csi-attacher, tag: v4.13.1, pullPolicy: IfNotPresent}
    logLevel: 2
    ports: {metrics: 3307}
    resources: {requests: {cpu: 10m, memory: 64Mi}}
  # It takes the same values as the provisioner. Its port for metrics is 3304.
  resizer:
    image: {repository: registry.k8s.io/sig-storage/csi-resizer, tag: v2.3.1, pullPolicy: IfNotPresent}
    logLevel: 2
    ports: {metrics: 3304}
    resources: {requests: {cpu: 10m, memory: 64Mi}}
  # It takes the same values as the provisioner, and the next two. Its port for metrics is 3306.
  snapshotter:
    image: {repository: registry.k8s.io/sig-storage/csi-snapshotter, tag: v8.7.1, pullPolicy: IfNotPresent}
    logLevel: 2
    ports: {metrics: 3306}
    resources: {requests: {cpu: 10m, memory: 64Mi}}
    # Runs the snapshotter and creates the snapshot classes even if Helm does not see the snapshot CRDs.
    forceEnable: false
    # `true` or `false` turns group snapshots on or off. `auto` turns them on if `groupsnapshot.storage.k8s.io/v1` is served.
    groupSnapshots: auto

node:
  # Whether the DaemonSet is created.
  enableLinux: true
  # The namespace of the node plugin, which must exist. Empty means the release's.
  namespaceOverride: ""
  # The kubelet's root directory.
  kubeletPath: /var/lib/kubelet
  # How many of the driver's volumes a node can have, or 0 for any number. Null or -1 means a limit that suits the instance.
  volumeAttachLimit: null
  # How many attached volumes are not the driver's. Null or -1 counts them. Set this or `volumeAttachLimit`.
  reservedVolumeAttachments: null
  # Where the plugin looks up its instance, in order. Empty means `imds,kubernetes`.
  metadataSources: ""
  # Formats xfs so that kernels before 5.10 can mount it.
  legacyXFS: false
  # The log verbosity.
  logLevel: 2
  # `text` or `json`.
  loggingFormat: text
  # Set `otelServiceName` and `otelExporterEndpoint` here to export traces.
  otelTracing: {}
  # Serves the node plugin's metrics, with the statistics of each NVMe volume.
  enableMetrics: false
  # Adds a Service with `prometheus.io` annotations for that port.
  enablePrometheusAnnotations: false
  # Whatever is set here wins over `controller.serviceMonitor`.
  serviceMonitor: {}
  # The node plugin's ports.
  ports: {health: 9810, metrics: 3302}
  # More flags for the node plugin.
  additionalArgs: []
  # More rules for its ClusterRole.
  additionalClusterRoleRules: []
  # More environment variables.
  env: []
  # ConfigMaps and Secrets that add to its environment.
  envFrom: []
  # More mounts for its container.
  volumeMounts: []
  # More volumes for the pod.
  volumes: []
  # Containers that run before it.
  initContainers: []
  serviceAccount:
    # Whether the chart creates the service account.
    create: true
    # Its name.
    name: zonal-csi-node
    # Its annotations. The values may be Helm templates.
    annotations: {}
    # If this is false, mount a token yourself.
    automountServiceAccountToken: true
    # Denies the plugin any change to a Node. It then neither removes the start-up taint nor records its machine for fencing.
    disableMutation: false
  # The limit leaves room for mkfs and fsck, which run in this container.
  resources: {requests: {cpu: 10m, memory: 24Mi}, limits: {memory: 512Mi}}
  # During a drain, the plugin keeps serving until its volumes are unstaged, but no longer than this.
  terminationGracePeriodSeconds: 120
  # The DaemonSet's strategy.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  # How many old revisions are kept. Null means Kubernetes' default.
  revisionHistoryLimit: null
  # Runs the pod in its node's network.
  hostNetwork: false
  # The pod's DNS policy. Empty means Kubernetes' default.
  dnsPolicy: ""
  # The pod's DNS configuration.
  dnsConfig: {}
  # The pod's priority class.
  priorityClassName: system-node-critical
  # More annotations for the DaemonSet.
  daemonSetAnnotations: {}
  # More annotations for the pods.
  podAnnotations: {}
  # More labels for the pods.
  podLabels: {}
  # The labels that a node must have, besides being Linux.
  nodeSelector: {}
  # By default, the pods keep off Fargate, EKS Auto Mode and hybrid nodes.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto, hybrid]}
  # Runs the plugin on a node whatever its taints are.
  tolerateAllTaints: true
  # Used when `tolerateAllTaints` is false. The start-up taint and those of Karpenter and Cluster Autoscaler are always tolerated.
  tolerations: []
  # The pod's security context.
  securityContext: {}
  # Changes to the container's security context. It has to run privileged, and as root.
  containerSecurityContext: {}

# More DaemonSets of the node plugin, by name. Each has changes to `node`. See to it that no node gets two.
additionalDaemonSets: {}

# Each class defaults to `allowVolumeExpansion: true` and `volumeBindingMode: WaitForFirstConsumer`. The default is `zonal-gp3`, which is encrypted.
storageClasses:
  - name: zonal-gp3
    annotations:
      storageclass.kubernetes.io/is-default-class: auto
    parameters: {type: gp3, encrypted: "true"}
# Whether a class whose `is-default-class` annotation is `auto`, as that of `zonal-gp3` is, may become the cluster's default when it is created. Later, use `kubectl annotate`.
mayBecomeDefaultClass: true
defaultStorageClass:
  # Also creates aws-ebs-csi-driver's class `ebs-csi-default-sc`, as the default.
  enabled: false

# These are created if the snapshotter runs.
volumeSnapshotClasses: [{name: zonal-snapshot, deletionPolicy: Delete}]
# These are created if group snapshots are on.
volumeGroupSnapshotClasses: [{name: zonal-group-snapshot, deletionPolicy: Delete}]
# These are created on Kubernetes 1.34 and later. The defaults are `zonal-gp3-baseline` and `zonal-gp3-fast`.
volumeAttributesClasses:
  - name: zonal-gp3-baseline
    parameters: {type: gp3, iops: "3000", throughput: "125"}
  - name: zonal-gp3-fast
    parameters: {type: gp3, iops: "6000", throughput: "500"}
