#!/usr/bin/env bash
# Ordinary projects, none of them written for stint, on real backends.
#
#   run.sh [local|slurm|kubernetes [ARG...]]   one backend, with arguments for `go test` (default: each in turn)
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"
cd "$REPO"

need_apt git curl gcc libc6-dev python3-dev
need_conda projects pytorch-cpu transformers accelerate lightning hydra-core uv
need_conda pixi "pixi>=0.69"
prefix=$STINT_TESTBED/conda/projects

# need_model NAME FILE... downloads a model into the prefix, where the pods, which have no network, see it too.
need_model() (
  local cache=$prefix/share/huggingface
  exec 9>"$STINT_TESTBED/models.lock" # the backends' tests may run side by side
  flock 9
  ! grep -qsxF "$*" "$cache/.requested" || return 0
  "$prefix/bin/hf" download --quiet --cache-dir "$cache" "$@" >/dev/null
  chmod -R a+rX "$cache"
  echo "$*" >>"$cache/.requested"
)
need_model distilbert/distilgpt2 {config,generation_config,tokenizer,tokenizer_config,vocab}.json merges.txt model.safetensors

on_local() { go test -tags e2e -count=1 -timeout 30m -run Locally "$@" ./test/projects/; }

on_slurm() { test/testbed/slurm.sh offline go test -tags e2e -count=1 -timeout 30m -run OnSlurm "$@" ./test/projects/; }

on_kubernetes() {
  own_cluster || { echo "this signals the pods' processes, so it runs only on the testbed's own cluster" >&2; return 1; }
  need_cluster kueue
  need_conda python python=3.12 libstdcxx # PyPI's wheels expect every system to have that library
  need_image projects python
  need_bucket
  # The tests run in the cluster's network. They lock their projects, and fill their mirrors, from this shell's.
  export STINT_TEST_ONLINE_NETWORK=/proc/$$/ns/net STINT_TEST_ONLINE_PROXY=${HTTPS_PROXY:-${https_proxy:-}}
  cluster_test -timeout 30m -run OnKubernetes "$@" ./test/projects/
}

for backend in ${1:-local slurm kubernetes}; do "on_$backend" "${@:2}"; done
