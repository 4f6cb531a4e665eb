# shellcheck shell=bash
# PostgreSQL, with two volumes, comes back from a zone about which every call hangs, or with OUTAGE=fail, fails.

start_postgres db
start_client db-0
start_in_zone_a other
checkpoint other-0 >/dev/null
comes_back_from_a_lost_zone db-0
