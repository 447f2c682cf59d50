#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../test/testbed/k8s.sh"

need_cluster kueue
in_cluster "$@"
