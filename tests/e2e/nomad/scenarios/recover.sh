# shellcheck shell=bash
# PostgreSQL, with two volumes, comes back from a zone about which every call hangs, or with OUTAGE=fail, fails.

start_postgres db
start_client db
create_volume other a
start_writer other
checkpoint other >/dev/null
comes_back_from_a_lost_zone db
