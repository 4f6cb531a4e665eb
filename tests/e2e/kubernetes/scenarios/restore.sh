# shellcheck shell=bash
# PostgreSQL, with two volumes and a schedule, comes back from a dropped table and from deleted claims.

install_chart --set controller.enableMetrics=true
start_postgres db
start_client db-0
schedule db-0 'every=1m, lats=3'
eventually mentions '"lats" is no setting; the nearest is last' events_of data-db-0
step "a mistyped schedule got an Event that names the mistake"

comes_back_from_a_dropped_table db-0
