server {
  # Nomad's own sweep would release a lost client's claims at a moment that no scenario can foresee.
  csi_volume_claim_gc_interval = "24h"
}
