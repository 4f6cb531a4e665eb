# shellcheck shell=bash
# `explain` says when the volume is not why a job is down, and the commands that it prints show the rest.

create_volume picky a
# shellcheck disable=SC2016 # Nomad expands the attribute.
start_changed_writer picky 's/^  group "writer" {/&\nconstraint {\nattribute = "${attr.kernel.name}"\nvalue = "windows"\n}/'
eventually finds not-running --job picky
shows 'Constraint .*windows' not-running 'nomad job status'
step "a job fits no client, and the printed command shows why"

create_volume broken a
start_changed_writer broken 's|"/data"|"/elsewhere"|'
shows_the_exit() { finds not-running --job broken && shows 'Exit Code: [1-9]' not-running 'nomad alloc status'; }
eventually shows_the_exit
step "a task keeps failing, and the printed command shows how"
