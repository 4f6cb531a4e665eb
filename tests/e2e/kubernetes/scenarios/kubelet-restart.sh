# shellcheck shell=bash
# The node plugin registers with a restarted kubelet, without restarting itself.

start_writer before 'in_zone("b")'
mark=$(checkpoint before-0)
plugin=$(node_plugin_pid 2)

machine_signal 2 KILL '^kubelet '
# Only a new registration can bring this back.
kubectl patch csinode node-2 --type merge --patch '{"spec": {"drivers": []}}' >/dev/null
start_kubelet 2
eventually prints zonal.ebs.csi query csinode/node-2 '.spec.drivers[]?.name'
step "the plugin has registered again"

start_writer after 'in_zone("b")'
eventually is_writing after-0
eventually has_data before-0 "$mark"
prints "$plugin" node_plugin_pid 2
step "old and new volumes both work"
