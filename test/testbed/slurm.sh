#!/usr/bin/env bash
# A throw-away Slurm cluster: two nodes with two fake GPUs each, and an sshd. Needs root.
# It is Debian's own release, on loopback and with no accounting, unless it is a site.
#
#   slurm.sh with COMMAND...      install, start, run COMMAND with the cluster's variables, stop
#   slurm.sh offline COMMAND...   the same, but only the login node has a network
#   slurm.sh site COMMAND...      the same, but it is the current release, set up as slurm/site.sh says
#   slurm.sh install              install the packages, and add the ordinary user that ssh logs in as
#   slurm.sh up DIR               start; then `. DIR/env`
#   slurm.sh apart DIR            the same, but each node has its own network and name, which is 127.0.1.1 there
#   slurm.sh second DIR           inside a site, start the cluster "second", which shares its accounting
#   slurm.sh cut DIR NODE         cut off a node that is apart; `mend` connects it again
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
# shellcheck source=test/testbed/slurm/network.sh
. "$(dirname "$0")/slurm/network.sh"
# shellcheck source=test/testbed/slurm/site.sh
. "$(dirname "$0")/slurm/site.sh"
PATH=$PATH:/usr/sbin
user=stint-test
nodes=(n1 n2)
offline=false
apart=false
site=false
cluster='test'
# A second cluster uses the munged and the accounting of the site in this folder.
first_dir=

install() {
  need_apt slurmctld slurmd slurm-client munge openssh-server openssh-client
  id "$user" >/dev/null 2>&1 || useradd --system --home-dir "$STINT_TESTBED/$user" --shell /bin/bash --password '*' "$user"
  command install -d -o "$user" "$STINT_TESTBED/$user"
}

configure_slurm() {
  local port=$1 node gpu place memory=4096 listen=NoCtldInAddrAny,NoInAddrAny
  # These bind to the address of the host's name, which is loopback.
  if $offline || $apart; then listen=; fi
  # A site hands out memory with each CPU.
  if $site; then memory=65536; fi
  cat >"$SLURM_CONF" <<CONF
ClusterName=$cluster
SlurmctldHost=$(hostname -s)($cluster_address)
SlurmctldPort=$port
${listen:+CommunicationParameters=$listen}
SlurmUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=${first_dir:-$dir}/run/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/slurmd-%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/slurmd-%n.log
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
GresTypes=gpu
# Believe the node lines below rather than the hardware.
SlurmdParameters=config_overrides
# Schedule about once a second.
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
# Tests tell a job's number from the small numbers in file names.
FirstJobId=1000
ReturnToService=2
KillWait=20
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=DEFAULT Nodes=ALL State=UP PriorityTier=1 PreemptMode=OFF
PartitionName=main Default=YES
PartitionName=short MaxTime=10
PartitionName=spot PriorityTier=0 PreemptMode=REQUEUE
CONF
  if $site; then configure_site; else printf '%s\n' SelectTypeParameters=CR_CPU ProctrackType=proctrack/linuxproc TaskPlugin=task/none >>"$SLURM_CONF"; fi
  : >"$dir/plugstack.conf"
  for node in "${nodes[@]}"; do
    mkdir -p "$dir/spool/$node"
    for gpu in 0 1; do
      ln -s /dev/null "$dir/dev/$node-gpu$gpu" # it must be a device file
      echo "NodeName=$node Name=gpu Type=fake File=$dir/dev/$node-gpu$gpu" >>"$dir/gres.conf"
    done
    place="NodeHostname=$(hostname -s) NodeAddr=$cluster_address"
    if $apart; then place=NodeHostname=$node; fi
    echo "NodeName=$node $place Port=$((++port)) CPUs=32 RealMemory=$memory TmpDisk=1024 Gres=gpu:fake:2 Features=any,is$node"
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

start_node() {
  if $site && $apart; then
    (enter_cgroups "$1" && named "$1" "$dir/hosts-$1" nsenter --net="/run/netns/$(cat "$dir/bridge")$1" \
      unshare --cgroup bash -c "$(declare -f mount_cgroups)"'; mount_cgroups && exec "$@"' bash slurmd -f "$SLURM_CONF" -N "$1")
  elif $apart; then
    named "$1" "$dir/hosts-$1" nsenter --net="/run/netns/$(cat "$dir/bridge")$1" slurmd -f "$SLURM_CONF" -N "$1"
  else
    in_cluster slurmd -f "$SLURM_CONF" -N "$1"
  fi
}

start_munge() {
  mungekey --create --keyfile="$dir/munge.key"
  munged --socket="$dir/run/munge.sock" --key-file="$dir/munge.key" --pid-file="$dir/run/munged.pid" \
    --log-file="$dir/log/munged.log" --seed-file="$dir/run/munged.seed"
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
  port=$(free_ports 6)
  if $offline; then cut_off "$port"; fi
  if $apart; then set_apart "$port"; fi
  configure_slurm "$port"
  configure_ssh $((port + 3))
  echo "export SLURM_CONF=$SLURM_CONF STINT_TEST_SLURM=$dir STINT_TEST_SSH_PORT=$((port + 3))" >"$dir/env"
  if $offline; then echo "export STINT_TEST_HOST=$login_address" >>"$dir/env"; fi
  if [ -z "$first_dir" ]; then start_munge; fi
  if $site; then open_site $((port + 4)); fi
  resume
  for node in "${nodes[@]}"; do start_node "$node"; done
  "$(command -v sshd)" -f "$dir/ssh/sshd_config" -E "$dir/log/sshd.log"
  await_nodes
  if $site && [ -z "$first_dir" ]; then limit_gpus; fi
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

second() {
  site=true cluster=second first_dir=$STINT_TEST_SLURM nodes=(m1 m2)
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
  stop "$dir/run/slurmdbd.pid"
  stop "$dir/run/munged.pid" "$dir/sql/pid"
  remove_networks
  remove_cgroups
}

case ${1:-}:$# in
install:1) install ;;
up:2 | apart:2 | second:2 | forget:2 | halt:2 | resume:2 | down:2)
  dir=$(realpath -m "$2")
  export SLURM_CONF=$dir/slurm.conf
  "$1"
  ;;
cut:3 | mend:3)
  dir=$2
  if [ "$1" = cut ]; then link "$3" down; else link "$3" up; fi
  ;;
site:*)
  install
  install_site
  exec unshare --mount "$0" enter-site "${@:2}"
  ;;
with:* | offline:* | enter-site:*)
  install
  if [ "$1" = enter-site ]; then
    site=true apart=true
    use_current_release
  fi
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
  sed -n 's/^#   //p' "$0" >&2
  exit 2
  ;;
esac
