# nomad acl policy apply -namespace zonal-csi -job zonal-csi-steward zonal-csi-on-demand on-demand.policy.hcl
#
# What the steward needs in a namespace whose jobs get volumes on demand. Repeat the block for each such namespace.
namespace "default" {
  # Nomad has no right to create volumes that is not also the right to delete them. The steward deletes none.
  # Before Nomad 1.11.2, replace evaluate-job with submit-job.
  capabilities = ["list-jobs", "read-job", "evaluate-job", "csi-read-volume", "csi-write-volume"]

  # To tell a volume that is being moved from one that is missing.
  variables {
    path "zonal-csi/moves/*" {
      capabilities = ["read"]
    }
  }
}
