# shellcheck shell=bash
# `explain` finds a refused claim, and with no steward, the volume of a deleted node, which its commands free.

kubectl create quota none --hard persistentvolumeclaims=0 >/dev/null
start_writer refused
eventually finds no-claim --all
mentions 'quota' found
kubectl delete statefulset/refused quota/none >/dev/null
step "a quota refuses a claim, so that there is no pod to name"

install_chart --set steward.enabled=false
start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)

machine_stop "$old"
sandbox instance terminate "$(machine_instance "$old")" >/dev/null
kubectl delete node "node-$old" >/dev/null
# While EC2's reads still show the instance running, there is rightly no command to print.
finds_the_termination() { finds stale-claim --pod default/db-0 && mentions terminated found; }
eventually finds_the_termination
step "node-$old is gone, and Kubernetes still has the volume down as attached there"

run_fix stale-claim '^kubectl delete'
eventually has_data db-0 "$mark"
eventually zonal-csi explain --pod default/db-0
step "db-0 has its data on node-$(machine_of db-0)"
