#!/bin/bash
# A real single-node Kubernetes with real pods. It needs root, amd64 and cgroup v1, but no registry and no Docker.
#
#   cluster.sh up          start a fresh cluster, installing its programs under $STINT_TESTBED first
#   cluster.sh running     succeed if it is up
#   cluster.sh run CMD...  run CMD in the cluster's network, with KUBECONFIG and kubectl
#   cluster.sh crash       kill the API server, which then starts again
#   cluster.sh down        stop everything
#
# It all lives in private namespaces. The network has no link to the host and no default route, and
# killing pid 1 ends every daemon, shim and pod.

# shellcheck source=test/testbed/k8s/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=test/testbed/k8s/config.sh
. "$SCRIPTS/config.sh"
GPUS=8

install_programs() {
  mkdir -p "$K8S_HOME"/{debs,wrap}
  [ -x "$K8S_HOME/conda/bin/kubelet" ] || micromamba create -y -q -p "$K8S_HOME/conda" -c conda-forge \
    kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 coredns=1.8.4 >/dev/null
  if [ ! -x "$K8S_HOME/deb/usr/bin/runc" ]; then
    # Unpacked rather than installed, so that no service is registered.
    apt-get update -qq
    (cd "$K8S_HOME/debs" && apt-get download -qq -o APT::Sandbox::User=root containerd runc containernetworking-plugins \
      busybox-static iptables libip4tc2 libip6tc2 libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0 &&
      for deb in *.deb; do dpkg -x "$deb" "$K8S_HOME/deb"; done)
  fi
  local tool lib=$K8S_HOME/deb/usr/lib/x86_64-linux-gnu
  for tool in ip{,6}tables{,-save,-restore}; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s XTABLES_LIBDIR=%s exec %s %s "$@"\n' \
      "$lib" "$lib/xtables" "$K8S_HOME/deb/usr/sbin/xtables-nft-multi" "$tool" >"$K8S_HOME/wrap/$tool"
    chmod +x "$K8S_HOME/wrap/$tool"
  done
  "$SCRIPTS/addon.sh" build etcd
}

find_init() {
  local pid
  pid=$(pgrep -P "$(cat "$STATE/unshare.pid")") && echo "$pid $(start_time "$pid")" >"$STATE/init.pid"
}

node_usable() {
  kube get node $NODE -o json | jq -e --arg gpus $GPUS '(.spec.taints // [] | length == 0)
    and any(.status.conditions[]; .type == "Ready" and .status == "True") and .status.allocatable["nvidia.com/gpu"] == $gpus'
}

up() {
  if init_pid >/dev/null; then echo "the test cluster is already running" >&2; return 1; fi
  down
  install_programs
  rm -rf "$STATE"
  mkdir -p "$STATE"/{pki,log,cni,flex,varlib,varlog,volumes,images} "$STINT_TESTBED/conda"
  write_config
  setsid "$SCRIPTS/node.sh" >"$STATE/log/init.log" 2>&1 </dev/null &
  await "the namespaces" find_init
  await containerd test -S "$STATE/containerd.sock"
  "$SCRIPTS/image.sh" base
  await "the node" kube get node $NODE
  local gpus="{\"nvidia.com/gpu\":\"$GPUS\"}"
  kube patch node $NODE --subresource=status --type=merge -p "{\"status\":{\"capacity\":$gpus,\"allocatable\":$gpus}}" >/dev/null
  await "the default service account" kube get serviceaccount default
  await "the node to be ready" node_usable
  echo "cluster ready after ${SECONDS}s"
}

down() {
  local pid cgroup
  if pid=$(init_pid); then
    kill -KILL "$pid"
    await "the cluster to stop" test ! -e "/proc/$pid"
  fi
  if [ -f "$STATE/cgroups" ]; then
    while read -r cgroup; do
      [ ! -d "$cgroup" ] || await "the removal of $cgroup" find "$cgroup" -depth -type d -delete
    done <"$STATE/cgroups"
  fi
  rm -f "$STATE"/{cgroups,init.pid,unshare.pid}
}

case ${1:-} in
up | down) "$1" ;;
running) init_pid >/dev/null ;;
crash) nsenter -t "$(init_pid)" -p kill -KILL "$(cat "$STATE/kube-apiserver.pid")" ;;
run) in_network "${@:2}" ;;
*) echo "usage: $0 up|running|run CMD...|crash|down" >&2; exit 2 ;;
esac
