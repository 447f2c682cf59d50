#!/bin/bash
# Runs every framework and runtime for real on the local backend, and then the frameworks in real pods.
# With CI=true it runs PyTorch, Open MPI and the light runtimes, and leaves the pods to test/kubernetes.
# Arguments go to `go test`, and then no pods are run: test/frameworks/run.sh -run Dask
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
cd "$REPO"

need_apt git podman runc busybox-static
need_conda pytorch pytorch-cpu scikit-learn
need_conda openmpi openmpi mpi4py numpy
need_conda notebook python=3.12 nbclient nbformat ipykernel
if [ "${CI:-}" = true ]; then
  exec go test -tags e2e -count=1 -short "$@" ./test/frameworks/
fi

need_apt iproute2 openssh-client openssh-server
need_conda mpich python=3.12 mpich mpi4py
need_conda dask python=3.12 dask-core distributed
need_conda jax python=3.12 jax 'jaxlib=*=cpu*'
need_conda tensorflow tensorflow-cpu
need_conda spark python=3.12 pyspark openjdk=21
need_conda horovod horovod 'pytorch=2.1.*=cpu*' 'numpy<2'
need_conda apptainer apptainer
# DeepSpeed is only on PyPI. It goes over conda-forge's PyTorch, since PyPI's brings all of CUDA.
if [ ! -x "$STINT_TESTBED/deepspeed/bin/deepspeed" ]; then
  "$STINT_TESTBED/conda/pytorch/bin/python" -m venv --system-site-packages "$STINT_TESTBED/deepspeed"
  "$STINT_TESTBED/deepspeed/bin/pip" install -q --no-build-isolation deepspeed
fi
go test -tags e2e -count=1 -timeout 30m "$@" ./test/frameworks/
[ $# -eq 0 ] || exit 0

# shellcheck source=test/testbed/k8s.sh
. test/testbed/k8s.sh
# shellcheck disable=SC2119 # no add-on is needed
need_cluster
need_image pytorch openmpi mpich tensorflow
STINT_TEST_ALL_FRAMEWORKS=1 cluster_test -timeout 30m -run '^TestFramework' ./test/kubernetes/
