# shellcheck shell=bash
# PostgreSQL, with two volumes and a schedule, comes back from a dropped table and from deleted volumes.

start_postgres db
start_client db
comes_back_from_a_dropped_table db
