# shellcheck shell=bash
# shellcheck disable=SC2034 # the scripts beside this one use the variables
# The cluster's addresses and folders, and the ways into it.
set -euo pipefail

SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export STINT_TESTBED=${STINT_TESTBED:-/var/tmp/stint-testbed}
K8S_HOME=$STINT_TESTBED/k8s
# Clusters with different state folders run side by side.
STATE=${K8S_STATE:-$K8S_HOME/state}
CONTROL_IP=10.244.0.1 CLUSTER_CIDR=10.244.0.0/16 SERVICE_CIDR=10.96.0.0/16
ETCD_VERSION=v3.6.5
export PATH=$K8S_HOME/conda/bin:$K8S_HOME/deb/usr/bin:$K8S_HOME/wrap:$PATH

# use_node N sets the variables that describe a node. Node 1 also runs the control plane.
use_node() {
  NODE=node$1 NODE_IP=10.244.$(($1 - 1)).1 POD_CIDR=10.244.$(($1 - 1)).0/24 NODE_STATE=$STATE
  [ "$1" = 1 ] || NODE_STATE=$STATE/$NODE
}
use_node 1

# await WHAT CMD... repeats CMD until it succeeds.
await() {
  local what=$1 deadline=$((SECONDS + 300))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "timed out waiting for $what; see $STATE/log" >&2; return 1; }
    sleep 0.25
  done
}

start_time() { awk '{print $22}' "/proc/$1/stat" 2>/dev/null; }

# init_pid prints the host's pid of the node's pid 1. The start time guards against a reused pid.
init_pid() {
  local pid born
  [ -f "$NODE_STATE/init.pid" ] && read -r pid born <"$NODE_STATE/init.pid" && [ "$(start_time "$pid")" = "$born" ] && echo "$pid"
}

# in_network CMD... runs CMD in the node's network, as the cluster's administrator.
in_network() {
  local pid
  pid=$(init_pid) || { echo "the test cluster is not running: $SCRIPTS/cluster.sh up" >&2; return 1; }
  env -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY -u http_proxy -u https_proxy -u all_proxy \
    KUBECONFIG="$STATE/kubeconfig" STINT_TEST_KUBECONFIG="$STATE/kubeconfig" KUBECACHEDIR="$STATE/kubecache" \
    STINT_TEST_NODE_DIR="$STATE/volumes" STINT_TEST_CLUSTER="$SCRIPTS/cluster.sh" nsenter -t "$pid" -n "$@"
}

# on_node CMD... runs CMD in all of the node's namespaces, so that it ends with the cluster.
on_node() { in_network -m -p -u -i --wd="$PWD" "$@"; }

kube() (use_node 1 && in_network kubectl "$@")
