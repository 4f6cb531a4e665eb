# Values as somebody would have written them for aws-ebs-csi-driver's chart.
image: {containerRegistry: mirror.example/, tag: 20270101}
imagePullSecrets: [registry]
nameOverride:
fips: true
proxy: {http_proxy: "http://proxy:3128", no_proxy: 10.0.0.0/8}
awsAccessSecret: {name: aws-secret}
controller:
  batching: true
  httpEndpoint:
  volumeModificationFeature: {enabled: false}
  k8sTagClusterId: "{{ .Chart.Name }}"
  extraVolumeTags: {cost-center: 1234567}
  enableMetrics: true
  enablePrometheusAnnotations: true
  initContainers: [{name: wait, image: localhost/wait}]
  dnsConfig: {options: [{name: ndots, value: "2"}]}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app.kubernetes.io/name: aws-ebs-csi-driver, app: ebs-csi-controller}}
sidecars:
  provisioner:
    additionalClusterRoleRules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
  resizer:
    leaderElection: {enabled: true, leaseDuration: 30s}
    securityContext: {readOnlyRootFilesystem: false}
  livenessProbe: {resources: {limits: {memory: 32Mi}}}
node:
  enableWindows: false
  reservedVolumeAttachments: -1
additionalDaemonSets:
  small: {nodeSelector: {node.kubernetes.io/instance-type: c5.large}, volumeAttachLimit: 15}
defaultStorageClass: {enabled: true}
storageClasses:
  - {name: fast, provisioner: ebs.csi.aws.com, parameters: {type: gp3, iops: 4000}}
helmTester: {enabled: false}
