#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../test/testbed/k8s.sh"

[ -n "${STINT_CORPUS:-}" ] || echo "STINT_CORPUS is not set, so Volcano's and ET's kinds are left out" >&2
need_conda spark python=3.12 pyspark openjdk=21
need_cluster mpi-operator training-operator jobset trainer spark-operator
crds=(-f "$REPO/test/operators/testdata/hyperpod-crd.yaml")
for file in "${STINT_CORPUS:-/nonexistent}"/crds/{*.volcano.sh,kai.*}_*.yaml; do
  [ ! -f "$file" ] || crds+=(-f "$file")
done
kubectl_admin() { in_cluster kubectl ${STINT_TEST_KUBECONFIG:+--kubeconfig "$STINT_TEST_KUBECONFIG"} "$@" >/dev/null; }
kubectl_admin apply --server-side --force-conflicts "${crds[@]}"
# A new CRD's conditions are null, and a wait for one condition fails on that at once.
kubectl_admin wait '--for=jsonpath={.status.conditions[0]}' "${crds[@]}"
kubectl_admin wait --for=condition=Established "${crds[@]}"
in_cluster "$@"
