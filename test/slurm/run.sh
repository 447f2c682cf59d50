#!/usr/bin/env bash
# Tests the Slurm backend on a real two-node cluster, directly and through sshd. Arguments go to `go test`.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
cd "$REPO"

need_apt python3 iproute2 zsh tcsh
need_conda pytorch pytorch-cpu scikit-learn
need_conda openmpi openmpi mpi4py numpy
need_conda projects pytorch-cpu transformers accelerate lightning hydra-core uv
if [ "${CI:-}" != true ]; then
  need_conda jax python=3.12 jax 'jaxlib=*=cpu*'
  need_conda dask python=3.12 dask-core distributed
  need_conda apptainer apptainer
fi
exec test/testbed/slurm.sh with go test -tags e2e -count=1 -parallel 8 -timeout 20m "$@" ./test/slurm/
