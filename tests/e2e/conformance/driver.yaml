# What the suite may expect of the driver. It takes a misspelt key for a capability that is missing, and skips specs.
StorageClass: {FromExistingClassName: conformance}
SnapshotClass: {FromExistingClassName: zonal-snapshot}
VolumeAttributesClass: {FromExistingClassName: zonal-gp3-baseline}
DriverInfo:
  Name: zonal.ebs.csi
  SupportedSizeRange: {Min: 1Gi, Max: 16Ti}
  SupportedFsType: {ext3: {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}}
  TopologyKeys: [topology.kubernetes.io/zone]
  Capabilities:
    block: true
    controllerExpansion: true
    exec: true
    fsGroup: true
    multiplePVsSameID: true
    multipods: true
    nodeExpansion: true
    offlineExpansion: true
    onlineExpansion: true
    persistence: true
    pvcDataSource: true
    readWriteOncePod: true
    snapshotDataSource: true
    topology: true
    volumeLimits: true
