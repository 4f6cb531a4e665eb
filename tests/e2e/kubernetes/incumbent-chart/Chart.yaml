apiVersion: v2
name: aws-ebs-csi-driver
description: Objects with the names that aws-ebs-csi-driver gives its own, for `migrate` to read. No scheduler takes its pods.
version: 0.0.0
