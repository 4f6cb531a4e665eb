# shellcheck shell=bash
# With a plugin id per zone and no topology, each volume lands in its controller's zone.

declare -A clients=([a]=2 [b]=1 [c]=1)
for letter in a b c; do
  install_plugin -var "plugin_id=zonal-csi-$letter" -var "zone=us-east-1$letter"
done

for letter in a b c; do
  eventually plugin_is_healthy "zonal-csi-$letter" 1 "${clients[$letter]}"
  volume_spec "in-$letter" | sed "s/\"zonal-csi\"/\"zonal-csi-$letter\"/" | apply_volume
  start_writer "in-$letter"
done

for letter in a b c; do
  mark=$(checkpoint "in-$letter")
  eventually has_data "in-$letter" "$mark"
  volume=$(volume_of "in-$letter")
  prints "us-east-1$letter" zone_of "$volume"
  is_attached_to "$volume" "$(machine_of "in-$letter")"
  step "plugin zonal-csi-$letter made $volume in us-east-1$letter"
done
