# shellcheck shell=bash
# What a suite that needs Kubernetes sources:
#
#   need_cluster kueue training-operator
#   need_conda pytorch pytorch-cpu && need_image pytorch
#   cluster_test ./test/kubernetes/
#
# To test against a cluster of your own, such as kind, name its kubeconfig in STINT_TEST_KUBECONFIG. Nothing is
# then installed: it must run the add-ons already, and STINT_TEST_IMAGE_<NAME> names each image.

# shellcheck source=test/testbed/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"
K8S_SCRIPTS=$REPO/test/testbed/k8s

own_cluster() { [ -z "${STINT_TEST_KUBECONFIG:-}" ]; }

# need_cluster ADDON... makes sure that a cluster with these add-ons (see k8s/addon.sh) is up. One that it
# starts is stopped on exit; a suite that later sets its own EXIT trap calls release_cluster in it.
need_cluster() {
  own_cluster || return 0
  need_apt jq iproute2 openssl procps
  "$K8S_SCRIPTS/addon.sh" build etcd "$@"
  if ! "$K8S_SCRIPTS/cluster.sh" running; then
    started_cluster=true
    trap release_cluster EXIT
    "$K8S_SCRIPTS/cluster.sh" up
  fi
  "$K8S_SCRIPTS/addon.sh" start "$@"
}

# need_second_node adds a node that tests can cut off (see k8s/cluster.sh). Only pods that ask for it go there.
need_second_node() {
  own_cluster || return 0
  "$K8S_SCRIPTS/cluster.sh" grow
}

release_cluster() {
  [ -z "${started_cluster:-}" ] || "$K8S_SCRIPTS/cluster.sh" down
}

# need_image NAME... provides localhost/NAME:1, which has the conda prefix NAME on its PATH.
need_image() {
  own_cluster || return 0
  local name
  for name; do "$K8S_SCRIPTS/image.sh" conda "$name"; done
}

# need_bucket starts an S3 server that pods can reach, and exports its variables (see s3.sh). It is stopped on exit.
need_bucket() {
  "$REPO/test/testbed/s3.sh" install
  s3=$(mktemp -d)
  trap 'in_cluster "$REPO/test/testbed/s3.sh" down "$s3"; rm -rf "$s3"; release_cluster' EXIT
  # Pods reach this machine at STINT_TEST_HOST.
  export STINT_TEST_HOST=${STINT_TEST_HOST:-10.244.0.1}
  in_cluster "$REPO/test/testbed/s3.sh" up "$s3" "$STINT_TEST_HOST"
  # shellcheck source=/dev/null
  . "$s3/env"
}

# in_cluster CMD... runs CMD where it can reach the cluster. Ours has no route to any other network.
in_cluster() {
  if own_cluster; then "$K8S_SCRIPTS/cluster.sh" run "$@"; else "$@"; fi
}

# cluster_test ARG... is `go test`, compiled here and run where it can reach the cluster.
cluster_test() {
  local wrapper=()
  # The tests' commands must meet stint's own time limits beside the cluster, which weighs 8, and beside other suites.
  if own_cluster; then wrapper=(-exec "'$REPO/test/testbed/share.sh' 2 '$K8S_SCRIPTS/cluster.sh' run"); fi
  (cd "$REPO" && go test -tags e2e -count=1 "${wrapper[@]}" "$@")
}
