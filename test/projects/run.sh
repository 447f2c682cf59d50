#!/usr/bin/env bash
# Ordinary projects, none of them written for stint, on real backends.
#
#   run.sh [local|slurm|kubernetes [ARG...]]   one backend, with arguments for `go test` (default: each in turn)
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"
cd "$REPO"

need_apt git
need_conda projects pytorch-cpu transformers accelerate lightning hydra-core uv
prefix=$STINT_TESTBED/conda/projects

# need_model NAME FILE... downloads a model into the prefix, where the pods, which have no network, see it too.
need_model() {
  local cache=$prefix/share/huggingface
  ! grep -qsxF "$*" "$cache/.requested" || return 0
  "$prefix/bin/hf" download --quiet --cache-dir "$cache" "$@" >/dev/null
  chmod -R a+rX "$cache"
  echo "$*" >>"$cache/.requested"
}
need_model distilbert/distilgpt2 {config,generation_config,tokenizer,tokenizer_config,vocab}.json merges.txt model.safetensors

on_local() { go test -tags e2e -count=1 -timeout 30m -run Locally "$@" ./test/projects/; }

on_slurm() { test/testbed/slurm.sh with go test -tags e2e -count=1 -timeout 30m -run OnSlurm "$@" ./test/projects/; }

on_kubernetes() {
  own_cluster || { echo "this signals the pods' processes, so it runs only on the testbed's own cluster" >&2; return 1; }
  need_cluster kueue
  need_image projects
  need_bucket
  cluster_test -timeout 30m -run OnKubernetes "$@" ./test/projects/
}

for backend in ${1:-local slurm kubernetes}; do "on_$backend" "${@:2}"; done
