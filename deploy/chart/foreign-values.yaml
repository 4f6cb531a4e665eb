# The values of aws-ebs-csi-driver's chart that mean nothing here. Such a value is accepted and has no effect, except
# that one with `refused: true` may not be set. The templates, docs/chart-values.md and `zonal-csi migrate` read this.
- {key: controller.batching, why: "Describe calls are always merged."}
- {key: controller.enableNodeLocalVolumes, refused: true, why: "Node-local volumes are not supported."}
- {key: controller.httpEndpoint, refused: true, why: "Set controller.enableMetrics and controller.ports.metrics instead."}
- {key: controller.volumeModificationFeature.enabled, refused: true, why: "Volumes are not modified by annotation. Use a VolumeAttributesClass."}
- {key: helmTester, why: "The chart has no test pod. Run zonal-csi doctor instead."}
- {key: nameOverride, why: "Use fullnameOverride to rename the objects."}
- {key: node.enableWindows, why: "Windows is not supported, so no plugin runs on Windows nodes."}
- {key: node.probeDirVolume, why: "The node plugin needs no such volume."}
- {key: node.selinux, why: "SELinux contexts are always passed to the kernel."}
- {key: sidecars.livenessProbe, why: "Each plugin serves its own health, on ports.health."}
- {key: sidecars.metadataLabeler.enabled, refused: true, why: "The metadata labeler is not supported. Let the node plugin reach instance metadata, or set node.reservedVolumeAttachments."}
- {key: sidecars.nodeDriverRegistrar, why: "The node plugin registers itself with the kubelet."}
- {key: sidecars.volumemodifier, why: "Volumes are not modified by annotation. Use a VolumeAttributesClass."}
