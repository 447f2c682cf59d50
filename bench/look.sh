#!/usr/bin/env bash
set -euo pipefail
exec "$(dirname "$0")/../test/testbed/slurm.sh" with "$@"
