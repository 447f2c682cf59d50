#!/bin/bash
# node.sh N is the cluster's node N. cluster.sh starts it; it enters new namespaces and becomes their pid 1.

# shellcheck source=test/testbed/k8s/common.sh
. "$(dirname "$0")/common.sh"
use_node "$1"

# The cgroups are children of the caller's own, so that any limit on the caller covers the pods too.
enter_cgroups() {
  local controller path parent own
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    parent=/sys/fs/cgroup/${controller:-unified}${path%/}
    [ -d "$parent" ] || continue
    own=$parent/k8s-$$
    mkdir "$own"
    echo "$own" >>"$NODE_STATE/cgroups"
    if [ "$controller" = cpuset ]; then
      cat "$parent/cpuset.cpus" >"$own/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$own/cpuset.mems"
    fi
    # The whole cluster would otherwise weigh as much as one compiler beside it.
    [ ! -f "$own/cpu.shares" ] || echo 8192 >"$own/cpu.shares"
    echo $$ >"$own/cgroup.procs"
  done <<<"$(cat /proc/self/cgroup)"
}

shadow() { # PATH CONTENT
  local file
  file=$(mktemp /run/shadow.XXXX)
  echo "$2" >"$file"
  chmod 644 "$file"
  mount --bind "$file" "$1"
}

set_up_mounts() {
  local controller setting
  mount -t tmpfs tmpfs /run
  # The kubelet and CNI have fixed paths here.
  mount --bind "$NODE_STATE/varlib" /var/lib
  mount --bind "$NODE_STATE/varlog" /var/log
  shadow /etc/resolv.conf "nameserver $CONTROL_IP"
  shadow /etc/hosts "127.0.0.1 localhost"$'\n'"$NODE_IP $NODE"
  umount -l /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
  done
  # Without name=systemd the shim cannot watch for OOM kills, and reports them as plain errors.
  mkdir /sys/fs/cgroup/systemd
  mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
  # The kubelet would set these for the whole machine, unless they already hold its values.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    shadow "/proc/sys/${setting%=*}" "${setting#*=}"
  done
  mount --make-rshared /
}

set_up_network() {
  hostname "$NODE"
  ip link set lo up
  ip link add cni0 address "02:00:0a:f4:0${NODE#node}:01" type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add $SERVICE_CIDR dev cni0
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

daemon() { "$@" >"$NODE_STATE/log/${1##*/}.log" 2>&1 & }

# revived CMD... is a daemon that comes back when it is killed. Its pid, as the cluster sees it, is in $STATE/NAME.pid.
revived() {
  while :; do
    "$@" &
    echo $! >"$STATE/$1.pid"
    wait $! || sleep 1
  done >"$STATE/log/$1.log" 2>&1 &
}

# It reads the time after which a silent node counts as lost at each start.
controller-manager() {
  exec kube-controller-manager "$kubeconfig" --leader-elect=false --secure-port=0 --root-ca-file="$STATE/pki/ca.crt" \
    --service-account-private-key-file="$STATE/pki/sa.key" --flex-volume-plugin-dir="$STATE/flex" \
    --controller-start-interval=0 --node-monitor-grace-period="$(cat "$STATE/node-grace")"
}

start_control_plane() {
  local pki=$STATE/pki
  daemon "$K8S_HOME/bin/etcd-$ETCD_VERSION" --data-dir /run/etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  revived kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$CONTROL_IP --bind-address=$CONTROL_IP \
    --service-cluster-ip-range=$SERVICE_CIDR --authorization-mode=RBAC --allow-privileged \
    --client-ca-file="$pki/ca.crt" --tls-cert-file="$pki/tls.crt" --tls-private-key-file="$pki/tls.key" \
    --kubelet-client-certificate="$pki/admin.crt" --kubelet-client-key="$pki/admin.key" \
    --kubelet-preferred-address-types=InternalIP \
    --service-account-key-file="$pki/sa.key" --service-account-signing-key-file="$pki/sa.key" \
    --service-account-issuer=https://kubernetes.default.svc \
    --requestheader-client-ca-file="$pki/ca.crt" --requestheader-allowed-names=front-proxy \
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
    --requestheader-extra-headers-prefix=X-Remote-Extra- \
    --proxy-client-cert-file="$pki/front.crt" --proxy-client-key-file="$pki/front.key"
  await "the API server" kubectl "$kubeconfig" --cache-dir="$STATE/kubecache" get --raw /readyz
  revived controller-manager
  daemon kube-scheduler "$kubeconfig" --leader-elect=false --secure-port=0
  daemon coredns -conf "$STATE/Corefile"
}

start_daemons() {
  local taints=()
  kubeconfig=--kubeconfig=$STATE/kubeconfig
  unset HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy
  daemon containerd --config "$NODE_STATE/containerd.toml"
  if [ "$NODE_IP" = $CONTROL_IP ]; then
    start_control_plane
  else
    await "the link to the first node" ip route replace default via $CONTROL_IP dev uplink onlink
    # Only pods that ask for this node come here, and only when the first will not do.
    taints=("--register-with-taints=spare=true:NoSchedule,last=true:PreferNoSchedule")
  fi
  daemon kubelet "$kubeconfig" --config="$NODE_STATE/kubelet.yaml" --node-ip="$NODE_IP" "${taints[@]}"
  # The zeros leave the machine's conntrack settings alone.
  daemon kube-proxy "$kubeconfig" --proxy-mode=iptables --cluster-cidr=$CLUSTER_CIDR --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0
}

cd /
if [ $$ != 1 ]; then
  enter_cgroups
  echo $$ >"$NODE_STATE/unshare.pid"
  exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc "$SCRIPTS/node.sh" "$1"
fi
set_up_mounts
set_up_network
start_daemons
# bash reaps orphans while it waits.
while :; do
  sleep 3600 &
  wait $! || true
done
