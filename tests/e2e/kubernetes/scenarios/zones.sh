# shellcheck shell=bash
# Each volume lands in the zone that its pod or class asks for, and its pod follows.

for letter in a b; do start_writer "in-$letter" "in_zone(\"$letter\")"; done
# Here the volume comes first, and the pod has to follow it.
make_class b-at-once '.volumeBindingMode = "Immediate" | .allowedTopologies =
  [{matchLabelExpressions: [{key: "topology.kubernetes.io/zone", values: ["us-east-1b"]}]}]'
start_writer follows-b 'claim.storageClassName = "b-at-once"'

for name in in-a in-b follows-b; do
  zone=us-east-1${name#*-}
  mark=$(checkpoint "$name-0")
  eventually has_data "$name-0" "$mark"
  volume=$(volume_of "$name-0")
  machine=$(machine_of "$name-0")
  prints "$zone" zone_of "$volume"
  prints "$zone" machine_zone "$machine"
  prints true volume "$volume" '.kms_key != null'
  is_attached_to "$volume" "$machine"
  step "$name-0 writes to $volume in $zone"
done
