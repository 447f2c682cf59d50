#!/bin/bash
# The Kubernetes suite: a real API server, two nodes, Kueue and S3 server. Arguments go to `go test`.
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"

need_cluster kueue
need_second_node
need_apt prometheus
need_conda pytorch pytorch-cpu scikit-learn
need_conda openmpi openmpi mpi4py numpy
need_image pytorch openmpi
[ "${CI:-}" = true ] || { need_conda observe mlflow tensorboard "setuptools<81" && need_image observe; }
need_bucket

short=()
[ "${CI:-}" != true ] || short=(-short)
cluster_test -timeout 30m -parallel 8 "${short[@]}" "$@" ./test/kubernetes/
