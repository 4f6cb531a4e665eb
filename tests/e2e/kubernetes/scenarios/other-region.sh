# shellcheck shell=bash
# A fresh cluster in another region restores PostgreSQL from its copies, while the first region does not answer.

install_chart --set steward.copyRegions.us-west-2=alias/backups
start_postgres db
start_client db-0
make_orders db-0
made=$EPOCHSECONDS
schedule db-0 'every=1m, last=2, copy-to=us-west-2, copy-last=3'
eventually exceeds 1 western_region '.snapshot_copies | map(select(.incremental)) | length'
AWS_REGION=us-west-2 eventually set_after "$made"
# The sandbox derives a key's id from its alias.
prints "key/$(printf backups | sha256sum | cut -c 1-32)" western_region '[.snapshots[].kms_key | sub(".*:"; "")] | unique[]'
step "its sets are copied under that region's key, incrementally after the first"

mapfile -t instances < <(for n in $(machines); do machine_instance "$n"; done)
mapfile -t spares < <(for n in $(machines); do echo $(($(machine_slot "$n") + ${#ZONES[@]})); done)
cluster_destroy
sandbox hazard region-lost --hang >/dev/null
export AWS_REGION=us-west-2
mapfile -t western < <(seq "$(first_western_slot)" $(($(first_western_slot) + ${#ZONES[@]} - 1)))
cluster_create "${western[@]}"
step "the region and its cluster are lost, and a fresh cluster runs in us-west-2"

time=$(sets '.[0].taken')
succeeds restore --namespace default --all --yes
launch_postgres db 1 data wal
is_as_of db-0 "$time"
prints 2 western_region '.volumes | length'
step "one command has restored the namespace, and PostgreSQL passes its checks"

kubectl delete statefulsets,pvc --all >/dev/null
eventually prints '' kubectl get pv -o name
cluster_destroy
sandbox clear >/dev/null
for AWS_REGION in us-west-2 us-east-1; do
  zonal-csi snapshots --output json | jq -r '.sets[].id' | xargs zonal-csi snapshots delete >/dev/null
done
for id in "${instances[@]}"; do sandbox instance terminate "$id" >/dev/null; done
for id in $(region '.volumes[].id'); do eventually sandbox_ec2 Action=DeleteVolume "VolumeId=$id"; done
cluster_create "${spares[@]}"
