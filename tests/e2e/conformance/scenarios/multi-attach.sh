# shellcheck shell=bash
# The specs that put one raw block volume on several nodes, with an io2 class.

# The suite takes any zone, and only zone a has two nodes.
kubectl cordon node-2 >/dev/null
make_class conformance '.parameters += {type: "io2", iops: "100"}'
passes 3 multi-attach '\(block volmode\).*(ROX mode|single volume from pods on different node)'
