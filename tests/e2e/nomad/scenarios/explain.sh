# shellcheck shell=bash
# `explain` and `volumes` read a real Nomad, and the command that `explain` gives for a closed zone works.

create_volume db b
start_writer db
checkpoint db >/dev/null
volume=$(volume_of db)
machine=$(machine_of db)

eventually zonal-csi explain --nomad-volume db
eventually mentions "attached to node-$machine .* for allocation db" zonal-csi explain "$volume"
eventually mentions "$volume .* $(machine_instance "$machine") +default/db" zonal-csi volumes
step "db is attached to node-$machine"

# The rig's own variables have NOMAD_CAPATH and NOMAD_TLS_SERVER_NAME.
lists_db() { mentions default/db env "$@" zonal-csi volumes; }
lists_db NOMAD_CAPATH=/nowhere NOMAD_CACERT="$NOMAD_CAPATH/ca.pem"
lists_db NOMAD_CAPATH= NOMAD_TLS_SERVER_NAME= NOMAD_SKIP_VERIFY=true
mentions 'not valid for name' env NOMAD_TLS_SERVER_NAME= zonal-csi volumes
mentions 'not valid for name' env NOMAD_TLS_SERVER_NAME=server.other.nomad NOMAD_SKIP_VERIFY=false zonal-csi volumes
step "the TLS variables work as they do for nomad"

drain "$machine"
eventually holds_nothing "$machine"
eventually prints null query "node/$(client_id "$machine")" .DrainStrategy
eventually finds zone-without-nodes --job db
run_fix zone-without-nodes '^nomad node eligibility -enable'
checkpoint db >/dev/null
eventually zonal-csi explain --all
step "its zone was closed, and the suggested command opened it"

nomad namespace apply other >/dev/null
volume_spec db b | NOMAD_NAMESPACE=other apply_volume
finds registered-twice --job db
run_fix registered-twice '^NOMAD_NAMESPACE=other nomad volume status'
mentions 'other/db .* also claimed by default/db' zonal-csi volumes
restart_steward
eventually mentions "default/db, other/db all stand for $volume" steward_log
nomad volume deregister -namespace other db >/dev/null
eventually zonal-csi explain --job db
step "one file was created in two namespaces, and explain, volumes and the steward said so"
