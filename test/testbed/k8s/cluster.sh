#!/bin/bash
# A real Kubernetes with real pods. It needs root, amd64 and cgroup v1, but no registry and no Docker.
#
#   cluster.sh up          start a fresh cluster of one node, installing its programs under $STINT_TESTBED first
#   cluster.sh running     succeed if it is up
#   cluster.sh run CMD...  run CMD in the cluster's network, with KUBECONFIG and kubectl
#   cluster.sh crash       kill the API server, which then starts again
#   cluster.sh grow        add node2, with the base images. A pod must tolerate its taint, spare
#   cluster.sh cut         cut node2 off. Its pods run on, and the cluster soon finds it unreachable
#   cluster.sh mend        connect it again
#   cluster.sh down        stop everything
#
# It all lives in private namespaces. The network has no link to the host, and killing a node's pid 1
# ends its daemons, shims and pods. The nodes see the same files, so a hostPath volume is shared storage.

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
  pid=$(pgrep -P "$(cat "$NODE_STATE/unshare.pid")") && echo "$pid $(start_time "$pid")" >"$NODE_STATE/init.pid"
}

node_usable() {
  kube get node "$NODE" -o json | jq -e --arg gpus $GPUS '(.spec.taints // [] | all(.key | startswith("node.") | not))
    and any(.status.conditions[]; .type == "Ready" and .status == "True") and .status.allocatable["nvidia.com/gpu"] == $gpus'
}

start_node() { # N
  local gpus="{\"nvidia.com/gpu\":\"$GPUS\"}"
  write_node_config
  setsid "$SCRIPTS/node.sh" "$1" >"$NODE_STATE/log/init.log" 2>&1 </dev/null &
  await "the namespaces" find_init
  await containerd test -S "$NODE_STATE/containerd.sock"
  K8S_NODE=$1 "$SCRIPTS/image.sh" base
  [ "$1" = 1 ] || link_node
  await "the node" kube get node "$NODE"
  kube patch node "$NODE" --subresource=status --type=merge -p "{\"status\":{\"capacity\":$gpus,\"allocatable\":$gpus}}" >/dev/null
  await "the node to be ready" node_usable
}

# link_node joins this node to the first by a cable, and routes its pods' addresses over that.
link_node() {
  local name=$NODE address=$NODE_IP pods=$POD_CIDR pid
  pid=$(init_pid)
  (
    use_node 1
    in_network ip link add "$name" type veth peer name uplink netns "$pid"
    in_network ip link set "$name" up
    in_network ip route add "$pods" via "$address" dev "$name" onlink src $CONTROL_IP
  )
  in_network ip link set uplink up
}

grow() {
  use_node 2
  if init_pid >/dev/null; then return; fi
  # Kubernetes' own default.
  echo 50s >"$STATE/node-grace"
  (use_node 1 && on_node kill "$(cat "$STATE/controller-manager.pid")")
  start_node 2
}

# cut drops every packet, as a dead machine does. What is sent to it then times out, or finds no route to the host.
cut() {
  use_node 2
  in_network ip link set uplink down
}

mend() {
  use_node 2
  in_network ip link set uplink up
  in_network ip route replace default via $CONTROL_IP dev uplink onlink
  await "the node to be ready" node_usable
}

up() {
  if init_pid >/dev/null; then echo "the test cluster is already running" >&2; return 1; fi
  down
  install_programs
  rm -rf "$STATE"
  mkdir -p "$STATE"/{pki,volumes} "$STINT_TESTBED/conda"
  write_config
  start_node 1
  await "the default service account" kube get serviceaccount default
  echo "cluster ready after ${SECONDS}s"
}

down() {
  use_node 2 && stop_node
  use_node 1 && stop_node
}

stop_node() {
  local pid cgroup
  if pid=$(init_pid); then
    kill -KILL "$pid"
    await "the cluster to stop" test ! -e "/proc/$pid"
  fi
  if [ -f "$NODE_STATE/cgroups" ]; then
    while read -r cgroup; do
      [ ! -d "$cgroup" ] || await "the removal of $cgroup" find "$cgroup" -depth -type d -delete
    done <"$NODE_STATE/cgroups"
  fi
  rm -f "$NODE_STATE"/{cgroups,init.pid,unshare.pid}
}

case ${1:-} in
up | grow | cut | mend | down) "$1" ;;
running) init_pid >/dev/null ;;
crash) nsenter -t "$(init_pid)" -p kill -KILL "$(cat "$STATE/kube-apiserver.pid")" ;;
run) in_network "${@:2}" ;;
*) echo "usage: $0 up|running|run CMD...|crash|grow|cut|mend|down" >&2; exit 2 ;;
esac
