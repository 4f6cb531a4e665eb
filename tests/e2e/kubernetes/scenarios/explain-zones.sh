# shellcheck shell=bash
# As a kubectl plugin, `explain` finds volumes in two zones, and a selector for another zone. Its moves fix both.

ln -sf zonal-csi "$RIG/bin/kubectl-zonal"
# shellcheck disable=SC2034 # `finds` runs it
EXPLAIN=(kubectl zonal explain)

start_in_zone_a db
start_writer logs 'in_zone("b") | claim.resources.requests.storage = "2Gi"'
start_in_zone_a web
mark=$(checkpoint db-0)
web_mark=$(checkpoint web-0)
checkpoint logs-0 >/dev/null
sources=$(query pvc '.items[] | select(.metadata.name != "data-logs-0").spec.volumeName')
eventually kubectl zonal explain --pod db-0
eventually kubectl zonal explain --all

kubectl delete statefulset logs >/dev/null
kubectl patch statefulset db --type json --patch '[{"op": "add", "path": "/spec/template/spec/volumes/-",
  "value": {"name": "logs", "persistentVolumeClaim": {"claimName": "data-logs-0"}}}]' >/dev/null
kubectl patch statefulset web \
  --patch '{"spec": {"template": {"spec": {"nodeSelector": {"topology.kubernetes.io/zone": "us-east-1b"}}}}}' >/dev/null
eventually finds zones-differ --pvc default/data-logs-0
eventually finds zone-not-allowed --pod default/web-0
finds zones-differ --all
step "db-0 has volumes in two zones, and web-0 wants a zone that its volume is not in"

run_fix zones-differ '^kubectl zonal move --pvc default/data-db-0 --to us-east-1b$' &
mover=$!
run_fix zone-not-allowed '^kubectl zonal move'
wait "$mover"
eventually has_data db-0 "$mark"
eventually has_data web-0 "$web_mark"
eventually kubectl zonal explain --all
step "the printed moves have both pods running with their data"

for source in $sources; do delete_moved_source "$source"; done
