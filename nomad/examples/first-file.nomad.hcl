# nomad job run first-file.nomad.hcl
#
# Writes a file to the volume of volume-in-zone.hcl, and prints it.
job "first-file" {
  type = "batch"

  group "first-file" {
    volume "data" {
      type            = "csi"
      source          = "redis[0]"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "write" {
      driver = "docker"

      config {
        image   = "public.ecr.aws/docker/library/busybox:stable"
        command = "/bin/sh"
        args    = ["-c", "echo hello >/data/first && cat /data/first"]
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}
