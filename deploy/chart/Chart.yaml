apiVersion: v2
name: zonal-csi
description: A CSI driver for Amazon EBS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [csi, ebs, storage]
