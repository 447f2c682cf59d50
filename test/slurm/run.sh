#!/usr/bin/env bash
# Tests the Slurm backend on two real clusters, a current site and an old plain one, directly and through sshd.
# Arguments go to `go test`.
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

suite=(go test -tags e2e -count=1 -parallel 8 -timeout 20m)
# All of it runs on the site. In CI the old release then runs what depends on the release or on how it tracks processes.
old=()
[ "${CI:-}" != true ] || old=(-run 'ConformanceOverSSH|^TestTranscripts|CannotStart|StorageFills|Suspended')
test/testbed/slurm.sh site "${suite[@]}" "$@" ./test/slurm/
test/testbed/slurm.sh with "${suite[@]}" "${old[@]}" "$@" ./test/slurm/
