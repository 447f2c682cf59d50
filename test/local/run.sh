#!/usr/bin/env bash
# The local backend under SIGKILL, on a full disk (a tmpfs, so it needs root) and with real PyTorch.
# Arguments go to `go test`. The rest of this folder's tests are part of `make test`.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"

need_conda pytorch pytorch-cpu scikit-learn
cd "$REPO"
exec go test -tags e2e -count=1 -parallel 5 -run '^TestE2E' "$@" ./test/local
