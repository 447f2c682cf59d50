#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../test/testbed/lib.sh"

need_conda pytorch pytorch-cpu
# TorchX needs an older Python, so it has a prefix of its own. It starts the same torchrun as the others.
need_conda torchx torchx python=3.11
PATH=$STINT_TESTBED/conda/pytorch/bin:$PATH:$STINT_TESTBED/conda/torchx/bin exec "$@"
