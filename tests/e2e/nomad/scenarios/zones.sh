# shellcheck shell=bash
# One plugin id serves three zones: each volume lands where asked, and its allocation follows.

letters=(a b c)
for n in 0 1 2; do create_volume "redis[$n]" "${letters[n]}"; done
run_job "$REPO/nomad/examples/redis.nomad.hcl"

for n in 0 1 2; do
  zone=us-east-1${letters[n]}
  mark=$(checkpoint "redis.redis[$n]")
  eventually has_data "redis.redis[$n]" "$mark"
  volume=$(volume_of "redis[$n]")
  machine=$(machine_of "redis.redis[$n]")
  prints "$zone" zone_of "$volume"
  prints "$zone" machine_zone "$machine"
  is_attached_to "$volume" "$machine"
  step "redis[$n] writes to $volume in $zone"
done
