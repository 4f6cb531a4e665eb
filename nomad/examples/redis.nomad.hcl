# Three Redis servers, each with a volume of its own: allocation N mounts redis[N], and runs in
# that volume's zone. The steward creates the volumes if it has a template:
#
#   nomad var put -namespace zonal-csi zonal-csi/templates/redis capacity_min=10GiB max_volumes=5 encrypted=true
#
# Or make them yourself first:
#
#   n=0
#   for zone in us-east-1a us-east-1b us-east-1c; do
#     sed "s/redis\[0\]/redis[$n]/; s/us-east-1a/$zone/" volume-in-zone.hcl | nomad volume create -
#     n=$((n + 1))
#   done
job "redis" {
  meta {
    zonal_csi_template = "redis"
  }

  group "redis" {
    count = 3

    volume "data" {
      type            = "csi"
      source          = "redis"
      per_alloc       = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "redis" {
      driver = "docker"

      config {
        image = "redis:7.4"
        args  = ["--appendonly", "yes"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
