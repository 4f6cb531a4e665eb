# shellcheck shell=bash
# What every suite on Nomad sources.

# shellcheck source=tests/e2e/lib/suite.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib/suite.sh"
# shellcheck source=tests/e2e/nomad/cluster.sh
source "$E2E/nomad/cluster.sh"
# shellcheck source=tests/e2e/nomad/helpers.sh
source "$E2E/nomad/helpers.sh"

TOOLS=(nomad promtool)
