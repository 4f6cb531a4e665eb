# shellcheck shell=bash
# Every spec that applies to the chart's gp3 class.

# xfs, because a rig may be unable to grow a mounted ext4.
make_class conformance '.parameters["csi.storage.k8s.io/fstype"] = "xfs"'
passes 113 driver ''
