# shellcheck shell=bash
# A pod with a Multi-AZ volume runs in the standby zone, on the same volume, once its own zone has no room.

make_class two-zones '.parameters += {multiAZ: "true", standbyZone: "us-east-1b"}'
start_in_zone_a db 'claim.storageClassName = "two-zones"'
mark=$(checkpoint db-0)
id=$(volume_of db-0)
old=$(machine_of db-0)
prints "us-east-1a us-east-1b" volume "$id" '"\(.zone) \(.standby_zone)"'

kubectl cordon "node-$(spare_for "$old")" >/dev/null
drain "$old"
eventually prints 2 machine_of db-0
eventually has_data db-0 "$mark"
prints "us-east-1b us-east-1a" volume "$id" '"\(.zone) \(.standby_zone)"'
is_attached_to "$id" 2
prints 1 volume_count
step "failed over to zone b with its data"
