# What the suite needs to change the attributes of several volumes in a row.
StorageClass: {FromExistingClassName: conformance}
VolumeAttributesClass: {FromExistingClassName: zonal-gp3-baseline}
DriverInfo:
  Name: zonal.ebs.csi
  SupportedSizeRange: {Min: 1Gi, Max: 16Ti}
  VolumeModifyStressTestOptions: {NumPods: 3}
  Capabilities: {block: true}
