#!/usr/bin/env bash
# A throw-away Slurm cluster on loopback: two nodes with two fake GPUs each, no accounting, and an sshd. Needs root.
#
#   slurm.sh with COMMAND...      install, start, run COMMAND with the cluster's variables, stop
#   slurm.sh offline COMMAND...   the same, but only the login node has a network
#   slurm.sh install              install the packages, and add the ordinary user that ssh logs in as
#   slurm.sh up DIR               start; then `. DIR/env`
#   slurm.sh apart DIR            the same, but each node has its own network and name, which is 127.0.1.1 there
#   slurm.sh forget DIR           restart the controller with no memory of any job
#   slurm.sh halt DIR             stop the controller alone; `resume` starts it again
#   slurm.sh down DIR             stop
#
# Under `offline`, Slurm's daemons and jobs are in a network namespace whose only link ends at this machine, which is
# the login node. Jobs reach it at STINT_TEST_HOST, and nothing beyond it.
#
# Keep DIR short, since sockets live in it, and its parents open to all, since munged insists.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/lib.sh"
PATH=$PATH:/usr/sbin
user=stint-test
nodes=(n1 n2)
offline=false
apart=false

install() {
  need_apt slurmctld slurmd slurm-client munge openssh-server openssh-client
  id "$user" >/dev/null 2>&1 || useradd --system --home-dir "$STINT_TESTBED/$user" --shell /bin/bash --password '*' "$user"
  command install -d -o "$user" "$STINT_TESTBED/$user"
}

# free_ports N prints the first of N unused ports in a row, below those that the kernel hands out.
free_ports() {
  local first port
  while first=$((20000 + RANDOM % 10000)); do
    for ((port = first; port < first + $1; port++)); do
      ! grep -qs ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6 || continue 2
    done
    echo $first
    return
  done
}

# cut_off PORT makes the network of an offline cluster, and sets login_address and cluster_address. The addresses
# are from the range that is reserved for tests, and follow from the port so that clusters can run side by side.
cut_off() {
  local link=stint$1 subnet=198.18.$(($1 / 64 % 256)) first=$(($1 % 64 * 4))
  login_address=$subnet.$((first + 1)) cluster_address=$subnet.$((first + 2))
  ip netns add "$link"
  echo "$link" >"$dir/netns"
  ip link add "$link" type veth peer name eth0 netns "$link"
  ip address add "$login_address/30" dev "$link"
  ip link set "$link" up
  ip -n "$link" address add "$cluster_address/30" dev eth0
  ip -n "$link" link set eth0 up
  ip -n "$link" link set lo up
}

# set_apart PORT gives each node a network of its own, on a bridge that ends at this machine, and sets cluster_address.
set_apart() {
  local bridge=stint$1 subnet=198.19.$(($1 / 32 % 256)) last=$(($1 % 32 * 8 + 1)) node
  cluster_address=$subnet.$last
  echo "$bridge" >"$dir/bridge"
  ip link add "$bridge" type bridge
  ip address add "$cluster_address/29" dev "$bridge"
  ip link set "$bridge" up
  printf '127.0.0.1 localhost\n%s %s\n' "$cluster_address" "$(hostname -s)" >"$dir/hosts"
  for node in "${nodes[@]}"; do
    ip netns add "$bridge$node"
    ip link add "$bridge$node" type veth peer name "net-$node" netns "$bridge$node"
    ip link set "$bridge$node" master "$bridge" up
    ip -n "$bridge$node" address add "$subnet.$((++last))/29" dev "net-$node"
    ip -n "$bridge$node" link set "net-$node" up
    ip -n "$bridge$node" link set lo up
    echo "$subnet.$last $node" >>"$dir/hosts"
  done
  for node in "${nodes[@]}"; do sed "s/.* $node\$/127.0.1.1 $node/" "$dir/hosts" >"$dir/hosts-$node"; done
}

# named HOST FILE COMMAND... starts a daemon that has this host name, and this file as /etc/hosts.
named() {
  # shellcheck disable=SC2016 # the inner shell expands them
  unshare --uts --mount sh -c 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"' sh "$@"
}

start_node() {
  if $apart; then
    named "$1" "$dir/hosts-$1" nsenter --net="/run/netns/$(cat "$dir/bridge")$1" slurmd -f "$SLURM_CONF" -N "$1"
  else
    in_cluster slurmd -f "$SLURM_CONF" -N "$1"
  fi
}

# in_cluster COMMAND... starts a daemon in the cluster's network.
in_cluster() {
  if [ -f "$dir/netns" ]; then nsenter --net="/run/netns/$(cat "$dir/netns")" "$@"; else "$@"; fi
}

configure_slurm() {
  local port=$1 node gpu place listen=NoCtldInAddrAny,NoInAddrAny
  # These bind to the address of the host's name, which is loopback.
  if $offline || $apart; then listen=; fi
  mungekey --create --keyfile="$dir/munge.key"
  cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)($cluster_address)
SlurmctldPort=$port
${listen:+CommunicationParameters=$listen}
SlurmUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$dir/run/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/slurmd-%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
# Believe the node lines below rather than the hardware.
SlurmdParameters=config_overrides
# Schedule about once a second.
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
ReturnToService=2
KillWait=20
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=DEFAULT Nodes=ALL State=UP PriorityTier=1 PreemptMode=OFF
PartitionName=main Default=YES
PartitionName=short MaxTime=10
PartitionName=spot PriorityTier=0 PreemptMode=REQUEUE
CONF
  : >"$dir/plugstack.conf"
  for node in "${nodes[@]}"; do
    mkdir -p "$dir/spool/$node"
    for gpu in 0 1; do
      ln -s /dev/null "$dir/dev/$node-gpu$gpu" # it must be a device file
      echo "NodeName=$node Name=gpu Type=fake File=$dir/dev/$node-gpu$gpu" >>"$dir/gres.conf"
    done
    place="NodeHostname=$(hostname -s) NodeAddr=$cluster_address"
    if $apart; then place=NodeHostname=$node; fi
    echo "NodeName=$node $place Port=$((++port)) CPUs=32 RealMemory=4096 TmpDisk=1024 Gres=gpu:fake:2 Features=any,is$node"
  done >>"$SLURM_CONF"
}

# download_settings prints the proxies and certificates that this machine needs for downloads, as sshd's SetEnv takes them.
download_settings() {
  local name
  for name in {HTTP,HTTPS,NO}_PROXY {http,https,no}_proxy SSL_CERT_FILE; do
    [ -z "${!name:-}" ] || printf ' "%s=%s"' "$name" "${!name}"
  done
}

configure_ssh() {
  local port=$1
  ssh-keygen -q -t ed25519 -N '' -f "$dir/ssh/host_key"
  ssh-keygen -q -t ed25519 -N '' -f "$dir/ssh/user_key"
  echo "login $(cat "$dir/ssh/host_key.pub")" >"$dir/ssh/known_hosts"
  cat >"$dir/ssh/sshd_config" <<CONF
ListenAddress 127.0.0.1:$port
HostKey $dir/ssh/host_key
PidFile $dir/run/sshd.pid
AuthorizedKeysFile $dir/ssh/user_key.pub
AllowUsers $user
AuthenticationMethods publickey
StrictModes no
MaxStartups 100
SetEnv SLURM_CONF=$SLURM_CONF$(if $offline; then download_settings; fi)
CONF
  cat >"$dir/ssh/config" <<CONF
Host login
  HostName 127.0.0.1
  Port $port
  User $user
  IdentityFile $dir/ssh/user_key
  IdentitiesOnly yes
  HostKeyAlias login
  UserKnownHostsFile $dir/ssh/known_hosts
  StrictHostKeyChecking yes
  BatchMode yes
  KexAlgorithms curve25519-sha256
CONF
}

await_nodes() {
  for _ in $(seq 600); do
    [ "$(sinfo -hN -p main -o %t | grep -cx idle)" != ${#nodes[@]} ] || return 0
    sleep 0.1
  done
  echo "the nodes did not come up: see $dir/log" >&2
  return 1
}

up() {
  local port node login_address cluster_address=127.0.0.1
  umask 022
  mkdir -p "$dir"/{run,log,state,spool,dev,ssh} /run/sshd
  chmod 755 "$dir"
  port=$(free_ports 4)
  if $offline; then cut_off "$port"; fi
  if $apart; then set_apart "$port"; fi
  configure_slurm "$port"
  configure_ssh $((port + 3))
  echo "export SLURM_CONF=$SLURM_CONF STINT_TEST_SLURM=$dir STINT_TEST_SSH_PORT=$((port + 3))" >"$dir/env"
  if $offline; then echo "export STINT_TEST_HOST=$login_address" >>"$dir/env"; fi
  munged --socket="$dir/run/munge.sock" --key-file="$dir/munge.key" --pid-file="$dir/run/munged.pid" \
    --log-file="$dir/log/munged.log" --seed-file="$dir/run/munged.seed"
  resume
  for node in "${nodes[@]}"; do start_node "$node"; done
  "$(command -v sshd)" -f "$dir/ssh/sshd_config" -E "$dir/log/sshd.log"
  await_nodes
}

# alive PIDFILE is true if the file names a running process of this cluster.
alive() {
  local pid
  pid=$(cat "$1" 2>/dev/null) && [ -n "$pid" ] && grep -qsaF "$dir/" "/proc/$pid/cmdline"
}

stop() {
  local file
  for file; do if alive "$file"; then kill "$(cat "$file")"; fi; done
  for file; do
    for _ in $(seq 100); do
      alive "$file" || break
      sleep 0.1
    done
    if alive "$file"; then kill -9 "$(cat "$file")"; fi
    rm -f "$file"
  done
}

halt() { stop "$dir/run/slurmctld.pid"; }

resume() {
  if [ -f "$dir/bridge" ]; then
    named "$(hostname -s)" "$dir/hosts" slurmctld -f "$SLURM_CONF"
  else
    in_cluster slurmctld -f "$SLURM_CONF"
  fi
}

apart() {
  apart=true
  up
}

forget() {
  halt
  rm -r "$dir/state"
  mkdir "$dir/state"
  resume
}

down() {
  if alive "$dir/run/slurmctld.pid"; then
    squeue -ho %F | sort -u | xargs -r scancel --quiet || true
    for _ in $(seq 150); do
      [ -n "$(squeue -h)" ] || break
      sleep 0.2
    done
  fi
  stop "$dir"/run/slurmd-*.pid "$dir/run/slurmctld.pid" "$dir/run/sshd.pid"
  stop "$dir/run/munged.pid"
  if [ -f "$dir/netns" ]; then
    ip link delete "$(cat "$dir/netns")" || true
    ip netns delete "$(cat "$dir/netns")"
    rm "$dir/netns"
  fi
  if [ -f "$dir/bridge" ]; then
    for node in "${nodes[@]}"; do ip netns delete "$(cat "$dir/bridge")$node"; done
    ip link delete "$(cat "$dir/bridge")"
    rm "$dir/bridge"
  fi
}

case ${1:-}:$# in
install:1) install ;;
up:2 | apart:2 | forget:2 | halt:2 | resume:2 | down:2)
  dir=$(realpath -m "$2")
  export SLURM_CONF=$dir/slurm.conf
  "$1"
  ;;
with:* | offline:*)
  install
  if [ "$1" = offline ]; then
    need_apt iproute2
    offline=true
  fi
  dir=$(mktemp -d /tmp/stint-slurm.XXXXXX)
  export SLURM_CONF=$dir/slurm.conf
  trap 'down; rm -rf "$dir"' EXIT
  up
  # shellcheck source=/dev/null
  . "$dir/env"
  "${@:2}"
  ;;
*)
  echo "usage: $0 with COMMAND... | offline COMMAND... | install | up DIR | apart DIR | forget DIR | halt DIR | resume DIR | down DIR" >&2
  exit 2
  ;;
esac
