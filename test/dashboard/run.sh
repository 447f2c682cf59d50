#!/usr/bin/env bash
# Drives the dashboard with a real browser, and top in a real terminal.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
need_apt chromium chromium-driver fonts-inter tmux
cd "$REPO"
go test -tags e2e -count=1 ./test/dashboard/ "$@"
