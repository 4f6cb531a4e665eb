# shellcheck shell=bash
# The Nomad jobs and volume specifications.

"$REPO/tests/tools/get" nomad ip unshare

# With no agent to reach, Nomad validates by itself. An empty network makes sure that there is none.
offline_nomad() { as_root unshare --net sh -c 'ip link set lo up && exec "$@"' - env -i "$(type -P nomad)" "$@"; }

the_nomad_files_are_formatted() {
  offline_nomad fmt -check -recursive "$REPO/nomad"
}

the_jobs_validate_for_all_zones_and_for_one() {
  local one_zone=(-var plugin_id=ebs-b -var zone=us-east-1b)
  offline_nomad job validate -var cluster_id=test "$REPO/nomad/controller.nomad.hcl"
  offline_nomad job validate -var cluster_id=test "${one_zone[@]}" "$REPO/nomad/controller.nomad.hcl"
  offline_nomad job validate "$REPO/nomad/node.nomad.hcl"
  offline_nomad job validate "${one_zone[@]}" "$REPO/nomad/node.nomad.hcl"
  offline_nomad job validate "$REPO/nomad/steward.nomad.hcl"
  offline_nomad job validate "$REPO/nomad/examples/redis.nomad.hcl"
  offline_nomad job validate "$REPO/nomad/examples/first-file.nomad.hcl"
}

the_controller_job_needs_a_cluster_id() {
  mentions 'Unset variable "cluster_id"' offline_nomad job validate "$REPO/nomad/controller.nomad.hcl"
  mentions 'may not be empty' offline_nomad job validate -var cluster_id= "$REPO/nomad/controller.nomad.hcl"
}

check the_nomad_files_are_formatted
check the_jobs_validate_for_all_zones_and_for_one
check the_controller_job_needs_a_cluster_id
