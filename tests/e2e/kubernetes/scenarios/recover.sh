# shellcheck shell=bash
# PostgreSQL, with two volumes, comes back from a zone about which every call hangs, or with OUTAGE=fail, fails.

# Spreading them is only a preference.
if [[ -n ${WITH_CONTROLLERS:-} ]]; then
  kubectl cordon node-2 >/dev/null
  kubectl -n kube-system delete pods -l app.kubernetes.io/component=controller --field-selector spec.nodeName=node-2 >/dev/null
  kubectl -n kube-system rollout status deployment/zonal-csi-controller >/dev/null
  kubectl uncordon node-2 >/dev/null
fi
start_postgres db
start_client db-0
start_in_zone_a other
checkpoint other-0 >/dev/null
comes_back_from_a_lost_zone db-0
