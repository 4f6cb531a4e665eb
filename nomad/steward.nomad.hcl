# nomad namespace apply zonal-csi
# nomad acl policy apply -namespace zonal-csi -job zonal-csi-steward zonal-csi-steward steward.policy.hcl
# nomad job run -var image=IMAGE steward.nomad.hcl

variable "image" {
  description = "The image that you built and pushed."
  type        = string
  default     = "localhost/zonal-csi:0.1.0"
}

variable "extra_args" {
  description = "More flags for the steward."
  type        = list(string)
  default     = []
}

job "zonal-csi-steward" {
  # In a namespace of its own, the steward's right to write volumes reaches none of yours.
  namespace = "zonal-csi"
  type      = "service"
  priority  = 90

  group "steward" {
    count = 2

    constraint {
      distinct_hosts = true
    }

    spread {
      attribute = "${attr.platform.aws.placement.availability-zone}"
    }

    restart {
      delay    = "2s"
      attempts = 5
      interval = "1m"
      mode     = "delay"
    }

    network {
      port "http" {}
    }

    service {
      provider = "nomad"
      name     = "zonal-csi-steward"
      port     = "http"

      check {
        type     = "http"
        path     = "/healthz"
        interval = "10s"
        timeout  = "3s"

        check_restart {
          limit = 6
        }
      }
    }

    task "steward" {
      driver = "docker"
      # The socket of the Task API belongs to the task's user. cap_drop limits what root can do.
      user = "root"

      config {
        image = var.image
        args = concat([
          "steward",
          "--orchestrator=nomad",
          "--http-endpoint=:${NOMAD_PORT_http}",
        ], var.extra_args)

        # With a hop limit of 1, instance metadata and the instance's IAM role need the host's network.
        network_mode    = "host"
        readonly_rootfs = true
        cap_drop        = ["all"]
      }

      # The Task API needs no certificate, even if the agents use TLS.
      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      identity {
        env = true
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
