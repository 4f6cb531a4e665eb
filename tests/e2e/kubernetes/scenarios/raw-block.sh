# shellcheck shell=bash
# A raw block volume keeps its bytes when its pod moves to another node.

start_in_zone_a disk 'claim.volumeMode = "Block" | pod.securityContext = {} | pod.containers[0] |=
  (.command = ["sleep", "86400"] | .volumeMounts = [] | .volumeDevices = [{name: "data", devicePath: "/dev/data"}])'
eventually prints $((1 << 30)) in_workload disk-0 blockdev --getsize64 /dev/data

first_blocks() { in_workload disk-0 sh -c 'head -c 4194304 /dev/data | sha256sum'; }
blank=$(first_blocks)
in_workload disk-0 dd if=/dev/urandom of=/dev/data bs=1M count=4 conv=fsync status=none
differs "$blank" first_blocks
written=$(first_blocks)

old=$(machine_of disk-0)
new=$(spare_for "$old")
drain "$old"
eventually prints "$new" machine_of disk-0
eventually prints "$written" first_blocks
is_attached_to "$(volume_of disk-0)" "$new"
step "node-$new reads what node-$old wrote"
