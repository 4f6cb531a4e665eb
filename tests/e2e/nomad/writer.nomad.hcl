variable "name" {
  type = string
}

variable "volume" {
  type = string
}

job "writer" {
  id   = var.name
  name = var.name

  group "writer" {
    volume "data" {
      type            = "csi"
      source          = var.volume
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    # A restart would hide a failed write.
    restart {
      attempts = 0
    }

    reschedule {
      delay          = "5s"
      delay_function = "constant"
    }

    task "writer" {
      driver = "exec"

      config {
        command = "/bin/writer"
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}
