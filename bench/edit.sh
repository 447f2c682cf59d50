#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../test/testbed/lib.sh"

need_apt rsync git
exec "$REPO/test/testbed/slurm.sh" with "$@"
