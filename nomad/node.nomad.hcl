# nomad job run -var image=IMAGE node.nomad.hcl

variable "image" {
  description = "The image that you built and pushed."
  type        = string
  default     = "localhost/zonal-csi:0.1.0"
}

variable "plugin_id" {
  description = "What volumes name as their plugin_id. One id serves all zones."
  type        = string
  default     = "zonal-csi"
}

variable "zone" {
  description = "Keeps the job to one zone, for clusters with a plugin id per zone."
  type        = string
  default     = ""
}

variable "extra_args" {
  description = "More flags for the driver."
  type        = list(string)
  default     = []
}

job "node" {
  id       = "${var.plugin_id}-node"
  name     = "${var.plugin_id}-node"
  type     = "system"
  priority = 90

  # A volume can be mounted only where this job runs.
  node_pool = "all"

  dynamic "constraint" {
    for_each = compact([var.zone])
    content {
      attribute = "${attr.platform.aws.placement.availability-zone}"
      value     = constraint.value
    }
  }

  group "node" {
    restart {
      delay    = "2s"
      attempts = 5
      interval = "1m"
      mode     = "delay"
    }

    network {
      port "http" {}
    }

    task "node" {
      driver = "docker"
      user   = "root"

      # The steward reads the volumes' usage here. The port only answers, and takes no figures.
      service {
        provider = "nomad"
        name     = "zonal-csi-node"
        port     = "http"
      }

      config {
        image = var.image
        args = concat([
          "node",
          "--endpoint=unix:///csi/csi.sock",
          "--health-endpoint=${NOMAD_ADDR_http}",
          "--grow-filesystems",
        ], var.extra_args)

        # With a hop limit of 1, instance metadata can be reached only from the host's network.
        network_mode = "host"
        privileged   = true
      }

      csi_plugin {
        id             = var.plugin_id
        type           = "node"
        mount_dir      = "/csi"
        health_timeout = "2m"
      }

      # Time to finish a mkfs or fsck.
      kill_timeout = "30s"

      # Most of the memory is for mkfs and fsck, which run in this task.
      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
