#!/bin/bash
# Jobs under the operators' kinds. With CI=true only PyTorchJob and MPIJob run, and the other kinds that need no
# controller are validated. STINT_CORPUS names a folder with kubernetes/ (manifests) and crds/ (Volcano's, ET's and Spark's).
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"

HYP_VERSION=3.12.0
LAUNCHER_VERSION=1.1.3

# AWS's own programs: hyperpodrun for the pods, and the hyp client.
need_hyperpod() {
  need_conda hyperpod python=3.12 pip 'pytorch-cpu<2.12' fastapi uvicorn psutil numpy
  local bin=$STINT_TESTBED/conda/hyperpod/bin client=$STINT_TESTBED/hyp-$HYP_VERSION
  [ -x "$bin/hyperpodrun" ] || "$bin/pip" install -q --no-deps "hyperpod-elastic-agent==$LAUNCHER_VERSION"
  if [ ! -e "$client/installed" ]; then
    python3 -m venv --clear "$client"
    "$client/bin/python" -m pip install -q "sagemaker-hyperpod==$HYP_VERSION"
    touch "$client/installed"
  fi
  export STINT_TEST_HYP_PYTHON=$client/bin/python
}

need_conda pytorch pytorch-cpu scikit-learn
need_conda openmpi openmpi mpi4py numpy
addons=(kueue mpi-operator training-operator)
images=(pytorch openmpi)
options=(-short)
if [ "${CI:-}" != true ]; then
  need_conda tensorflow tensorflow-cpu
  need_conda spark python=3.12 pyspark openjdk=21
  need_hyperpod
  addons+=(jobset trainer spark-operator)
  images+=(tensorflow spark hyperpod)
  options=()
fi
need_cluster "${addons[@]}"
need_image "${images[@]}"
cluster_test -timeout 40m -parallel 6 "${options[@]}" ./test/operators/ "$@"

if [ "${CI:-}" != true ] && own_cluster && (($# == 0)); then
  # The two versions of MPIJob share a CRD, so the older one needs a cluster of its own.
  (
    export K8S_STATE=$STINT_TESTBED/k8s/state-mpijob-v1
    need_cluster training-operator
    need_image openmpi
    cluster_test -run 'TestKindsRun.*/^mpijob$' ./test/operators/
  )
fi
