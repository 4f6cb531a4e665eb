# What the steward may do. steward.nomad.hcl has the command that attaches this to its job.

# To see which clients are down, and which instances they run on.
node {
  policy = "read"
}

# To see which clients claim which volumes.
namespace "*" {
  capabilities = ["csi-read-volume"]

  # To report the moves that are unfinished.
  variables {
    path "zonal-csi/moves/*" {
      capabilities = ["read"]
    }

    # To tell this cluster's sets of snapshots from those of other clusters.
    path "zonal-csi/origin" {
      capabilities = ["read", "write"]
    }
  }
}

# To register the volume zonal-csi-nudge for a moment, and to hold the leader's lock.
namespace "zonal-csi" {
  # Nomad refuses to list the jobs of all namespaces unless that is allowed in at least one.
  capabilities = ["csi-read-volume", "csi-write-volume", "list-jobs"]

  variables {
    path "zonal-csi/steward/*" {
      capabilities = ["write"]
    }

    # To remember which per_alloc volumes it has seen. Only an operator may remove these.
    path "zonal-csi/seen/*" {
      capabilities = ["read", "write"]
    }

    path "zonal-csi/templates/*" {
      capabilities = ["read"]
    }

    # To see which volumes should grow or have snapshots taken, and to keep the history of their usage.
    path "zonal-csi/volumes/*" {
      capabilities = ["read"]
    }

    path "zonal-csi/usage/*" {
      capabilities = ["read", "write"]
    }

    # To keep the snapshots that a restore is using, and to note that its old volumes have been tagged.
    path "zonal-csi/restores/*" {
      capabilities = ["read", "write"]
    }
  }
}

# Nomad asks for this whenever a volume is registered.
plugin {
  policy = "read"
}
