client {
  options = {
    "driver.allowlist" = "docker,exec"
  }
}

plugin "docker" {
  config {
    endpoint   = "unix:///run/docker.sock"
    allow_caps = ["all"]

    gc {
      image = false
    }

    volumes {
      enabled = true
    }
  }
}
