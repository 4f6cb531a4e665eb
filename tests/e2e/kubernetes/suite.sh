# shellcheck shell=bash
# What every suite on Kubernetes sources.

# shellcheck source=tests/e2e/lib/suite.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib/suite.sh"
# shellcheck source=tests/e2e/kubernetes/images.sh
source "$E2E/kubernetes/images.sh"
# shellcheck source=tests/e2e/kubernetes/cluster.sh
source "$E2E/kubernetes/cluster.sh"
# shellcheck source=tests/e2e/kubernetes/helpers.sh
source "$E2E/kubernetes/helpers.sh"

ZONES=(a b a)
TOOLS=(buildah containerd containernetworking-plugins debootstrap iptables openssl runc
  etcd helm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler promtool
  csi-attacher csi-provisioner csi-resizer csi-snapshotter snapshot-controller snapshot-crds)
