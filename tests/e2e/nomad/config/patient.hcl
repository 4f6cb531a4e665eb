server {
  # A client that is merely short of CPU must not be taken for dead.
  heartbeat_grace = "30s"
}
