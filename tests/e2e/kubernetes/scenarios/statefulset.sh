# shellcheck shell=bash
# Each pod of a StatefulSet of three gets its own data back after scaling to zero.

start_writer db '.spec.replicas = 3'
marks=()
for n in 0 1 2; do marks[n]=$(checkpoint "db-$n"); done
prints 3 volume_count

kubectl scale statefulset db --replicas 0 >/dev/null
for n in $(machines); do eventually holds_nothing "$n"; done
step "scaled to zero, with nothing attached"

kubectl scale statefulset db --replicas 3 >/dev/null
for n in 0 1 2; do
  eventually has_data "db-$n" "${marks[n]}"
  is_attached_to "$(volume_of "db-$n")" "$(machine_of "db-$n")"
done
prints 3 volume_count
step "each pod has its own data again"
