#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../test/testbed/lib.sh"

need_apt curl python3
need_conda uv "uv>=0.12"
# Debian's Python comes first. A shim such as pyenv's would slow only the job that has no environment.
PATH=$STINT_TESTBED/conda/uv/bin:/usr/bin:$PATH exec "$@"
