# shellcheck shell=bash
# The kubectl commands that `explain` prints to describe, cordon, uncordon and taint do what it says.

install_chart --set steward.enabled=false --set node.volumeAttachLimit=1

start_writer picky 'pod.nodeSelector.disk = "none"'
eventually finds not-running --pod default/picky-0
shows 'FailedScheduling' not-running '^kubectl describe pod'
shows 'Name: +data-picky-0' unbound '^kubectl describe pvc'
kubectl delete statefulset picky >/dev/null
step "a pod fits no node, and the printed commands describe it and its claim"

start_writer logs 'in_zone("b")'
mark=$(checkpoint logs-0)
drain 2
eventually finds zone-without-nodes --pod default/logs-0
run_fix zone-without-nodes '^kubectl uncordon'
eventually has_data logs-0 "$mark"
step "its zone was closed, and the printed command opened it"

# A pod that names its node is not seen by the scheduler, which would keep to the limit.
kubectl delete statefulset logs >/dev/null
start_writer web 'in_zone("b")'
checkpoint web-0 >/dev/null
refuse AttachVolume AttachmentLimitExceeded >/dev/null
start_writer logs 'pod.nodeName = "node-2"'
eventually finds node-full --pod default/logs-0
run_fix node-full '^kubectl cordon'
prints true query node/node-2 .spec.unschedulable
step "node-2 is full, and the printed command closed it"

kubectl cordon node-1 node-3 >/dev/null
kubectl -n kube-system delete pods --selector app.kubernetes.io/component=controller >/dev/null
eventually finds no-controller --pod default/logs-0
shows '2 unavailable' no-controller '^kubectl describe deployment'
sandbox clear >/dev/null
kubectl delete statefulset logs web >/dev/null
kubectl uncordon node-1 node-2 node-3 >/dev/null
step "no controller can be scheduled, and the printed command shows that"

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
machine_stop "$old"
sandbox instance stop "$(machine_instance "$old")" >/dev/null
taint_as_advised() { finds held --pod default/db-0 && run_fix held '^kubectl taint'; }
eventually taint_as_advised
eventually prints "$(spare_for "$old")" machine_of db-0
eventually has_data db-0 "$mark"
sandbox instance start "$(machine_instance "$old")" >/dev/null
node_start "$old"
sh -ec "$(printed_fix held '^kubectl taint')-" >/dev/null
eventually prints '' query "node/node-$old" '.spec.taints[]?.key'
step "node-$old was stopped, and the printed taint freed its volume and came off again"
