# shellcheck shell=bash
# The steward creates a job's volumes as it scales from 3 to 5, up to the cap, and never in place of one that it has seen.

as_printed() { (cd "$REPO/nomad" && sed -n "s/^# *\(nomad $1 .*\)/\1$3/p" "$2" | sh -e >>"$RIG/logs/fixes.log" 2>&1); }
template() { as_printed 'var put' examples/redis.nomad.hcl " $*"; }
zones() { region '[.volumes[].zone[-1:]] | sort | join("")'; }
scale() { nomad job scale -detach redis "$1" >/dev/null; }
is_deployed() { prints successful query job/redis/deployment .Status; }

# The loop works without the second policy too.
eventually mentions 'loop="on-demand"} [1-9]' steward_series loop
as_printed 'acl policy' on-demand.policy.hcl ''
template dry_run=true
run_job "$REPO/nomad/examples/redis.nomad.hcl"
eventually mentions 'redis\[2\].* would be created in us-east-1c' steward_log
prints 0 volume_count
finds no-claim --job redis
run_fix no-claim 'nomad alloc logs'
mentions VolumeWouldBeCreated cat "$RIG/logs/fixes.log"
mentions 'no namespace defualt' zonal-csi explain --all -n defualt
step "a dry run says what it would create"

nomad var purge -namespace zonal-csi zonal-csi/templates/redis >/dev/null
template
mark=$(checkpoint 'redis.redis[2]')
prints abc zones
eventually is_deployed
scale 5
checkpoint 'redis.redis[3]' >/dev/null
checkpoint 'redis.redis[4]' >/dev/null
prints aabbc zones
prints 'default/redis[4] 10 true' volume "$(volume_of 'redis[4]')" '"\(.tags.CSIVolumeName) \(.size_gib) \(.kms_key != null)"'
step "it has scaled from 3 to 5 with no other command"

eventually is_deployed
scale 6
eventually mentions 'has reached its max_volumes, 5' steward_log
eventually mentions 'nomad_job="redis"} 1' steward_series allocations_without_volumes
nomad job stop -detach redis >/dev/null
deleted=$(volume_of 'redis[1]')
eventually nomad volume delete 'redis[1]'
run_job "$REPO/nomad/examples/redis.nomad.hcl"
eventually mentions "was registered before, as .*$deleted" steward_log
eventually prints 4 volume_count
step "it stops at the cap, deletes nothing, and does not replace a deleted volume"

finds no-claim --job redis
run_fix no-claim '^nomad var purge'
checkpoint 'redis.redis[1]' >/dev/null
eventually has_data 'redis.redis[2]' "$mark"
step "the printed command has allowed an empty one"
nomad acl policy delete zonal-csi-on-demand >/dev/null
