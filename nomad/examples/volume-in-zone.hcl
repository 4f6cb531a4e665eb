# nomad volume create volume-in-zone.hcl
#
# The first volume of redis.nomad.hcl. Nomad runs a job that uses it only in this zone.
id        = "redis[0]"
name      = "redis[0]"
type      = "csi"
plugin_id = "zonal-csi"

capacity_min = "10GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, Nomad refuses to grow the volume while it is in use.
mount_options {
  fs_type = "ext4"
}

parameters {
  type      = "gp3"
  encrypted = "true"
}

topology_request {
  required {
    topology {
      segments = {
        "topology.kubernetes.io/zone" = "us-east-1a"
      }
    }
  }
}
