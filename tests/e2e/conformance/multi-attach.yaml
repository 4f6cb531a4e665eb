# What the suite may expect of a raw block io2 volume, which alone can be on several nodes.
StorageClass: {FromExistingClassName: conformance}
SnapshotClass: {FromExistingClassName: zonal-snapshot}
DriverInfo:
  Name: zonal.ebs.csi
  SupportedSizeRange: {Min: 4Gi, Max: 16Ti}
  TopologyKeys: [topology.kubernetes.io/zone]
  Capabilities:
    RWX: true
    block: true
    capReadOnlyMany: true
    persistence: true
    pvcDataSource: true
    snapshotDataSource: true
    topology: true
