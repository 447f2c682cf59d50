#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../test/testbed/lib.sh"

need_apt task-spooler git
need_conda tools pueue
PATH=$PATH:$STINT_TESTBED/conda/tools/bin exec "$@"
