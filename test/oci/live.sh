#!/usr/bin/env bash
# Runs the conformance suite against a real tenancy, through a target in your own config.yaml.
set -euo pipefail
if [ $# -lt 1 ]; then
  echo "usage: $0 TARGET [go test flags]    It starts some forty short job runs, which you pay for." >&2
  exit 2
fi
cd "$(dirname "$0")/../.."
make build
STINT_TEST_BIN=$PWD/bin STINT_TEST_OCI_TARGET=$1 go test -tags e2e -count=1 -v -timeout 8h -run '^TestLiveAccount$' ./test/oci/ "${@:2}"
