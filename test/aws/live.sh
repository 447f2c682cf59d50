#!/usr/bin/env bash
# Runs the conformance suite on one of your own aws-batch targets. It starts
# about 30 short training jobs, which are billed to you, and deletes their files.
#
#   test/aws/live.sh TARGET [go test flags]
#
# The target's defaults need an image with sh and its basic tools, and a share if its queue takes one.
set -euo pipefail
(($#)) || { sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2; }
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
make build
bin/stint doctor --on "$1"
STINT_LIVE_AWS_TARGET=$1 STINT_TEST_BIN=$PWD/bin go test -tags e2e -count=1 -timeout 6h -v ./test/aws/live "${@:2}"
