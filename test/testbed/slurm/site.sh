# shellcheck shell=bash
# shellcheck disable=SC2154 # slurm.sh sets the variables
# What makes a cluster like a real site:
#
#   - the current release, from Debian's unstable suite, which only the site's mount namespace sees;
#   - nodes that each have their own network, and that hold jobs in control groups with memory limits;
#   - slurmdbd, with limits enforced. A job must name an account: lab, or brief, which allows 30 minutes;
#   - the QOS hour, which allows one hour; single, one job of a user in the queue; and onegpu, one GPU for each user;
#   - the partition capped, whose own QOS allows 20 minutes, and whose default time is 5;
#   - Lmod with the module greeter. As on OpenHPC, the profile does not set it up inside a job.

current=$STINT_TESTBED/slurm-current
lmod=$STINT_TESTBED/conda/lmod/lmod/lmod

# install_site unpacks the current release and the libraries that it was built for. The machine's own packages stay.
install_site() {
  need_apt iproute2 mariadb-server-core mariadb-client-core
  need_conda lmod lmod
  [ ! -d "$current/usr" ] || return 0
  local work=$current/download deb
  rm -rf "$work"
  mkdir -p "$work"/{lists/partial,archives/partial,root}
  : >"$work/status"
  echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian sid main' >"$work/sources.list"
  local apt=(apt-get -qq -o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State::lists="$work/lists"
    -o Dir::State::status="$work/status" -o Dir::Cache="$work" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends slurmctld slurmd slurmdbd slurm-client slurm-wlm-mysql-plugin
  for deb in "$work"/archives/{lib,slurm,zlib,openssl}*.deb; do
    # PAM and Perl must match their modules, which are the machine's.
    [[ $deb == */libpam* || $deb == *-perl_* ]] || dpkg -x "$deb" "$work/root"
  done
  for deb in slurmctld slurmd slurmstepd; do ln -s "$deb-wlm" "$work/root/usr/sbin/$deb"; done
  rm -rf "$current/sql"
  mariadb-install-db --no-defaults --datadir="$current/sql" --innodb-log-file-size=8M --skip-test-db >/dev/null
  mv "$work/root/usr" "$current/usr"
  rm -r "$work"
}

use_current_release() {
  local plugins
  # What a test mounts later must reach the nodes.
  mount --make-rshared /
  mount -t overlay overlay -o "lowerdir=$current/usr:/usr" /usr
  # The old release's plugins would show through.
  for plugins in "$current"/usr/lib/*/slurm-wlm; do mount --bind "$plugins" "${plugins#"$current"}"; done
}

configure_site() {
  cat >>"$SLURM_CONF" <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=associations,limits,qos,safe
AccountingStorageTRES=gres/gpu
AccountingStoragePass=${first_dir:-$dir}/run/munge.sock
JobSubmitPlugins=lua
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2048
PriorityType=priority/multifactor
PartitionName=capped QOS=twenty DefaultTime=5
CONF
  cat >"$dir/job_submit.lua" <<'LUA'
function slurm_job_submit(job)
  if job.account == nil then
    slurm.log_user("Every job must name an account")
    return slurm.ESLURM_INVALID_ACCOUNT
  end
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
LUA
  if $apart; then
    printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup >>"$SLURM_CONF"
    printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainRAMSpace=yes ConstrainSwapSpace=yes >"$dir/cgroup.conf"
  else
    printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none >>"$SLURM_CONF"
  fi
}

record() { sacctmgr --immediate "$@" >/dev/null; }

# open_site PORT starts what the controller needs. It uses two ports.
open_site() {
  if [ -z "$first_dir" ]; then
    start_accounting "$1"
    set_up_login
    echo "export STINT_TEST_SITE=true STINT_TEST_HOST=$cluster_address" >>"$dir/env"
  else
    # slurmdbd gives clients the address that the controller called it from.
    { echo AccountingStorageHost=127.0.0.1 && grep ^AccountingStoragePort= "$first_dir/slurm.conf"; } >>"$SLURM_CONF"
  fi
  record add cluster "$cluster"
  record add account lab cluster="$cluster" qos=normal,hour,single,onegpu defaultqos=normal
  record add account brief cluster="$cluster" maxwall=30
  record add user "root,$user" cluster="$cluster" account=lab,brief
}

# limit_gpus must wait for the controller, which tells slurmdbd that there are GPUs.
limit_gpus() { record modify qos onegpu set maxtresperuser=gres/gpu=1; }

start_accounting() {
  local sql=(--no-defaults --user=nobody --datadir="$dir/sql" --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0)
  cp -r "$current/sql" "$dir/sql"
  chown -R nobody "$dir/sql"
  mariadbd "${sql[@]}" --skip-grant-tables --bind-address=127.0.0.1 --port="$1" --socket="$dir/sql/socket" \
    --pid-file="$dir/sql/pid" >"$dir/log/mariadb.log" 2>&1 </dev/null &
  await "MariaDB" test -S "$dir/sql/socket"
  command install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<CONF
AuthType=auth/munge
AuthInfo=socket=$dir/run/munge.sock
DbdHost=$(hostname -s)
DbdPort=$(($1 + 1))
SlurmUser=root
PidFile=$dir/run/slurmdbd.pid
LogFile=$dir/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$1
StorageUser=root
CONF
  printf '%s\n' "AccountingStorageHost=$cluster_address" "AccountingStoragePort=$(($1 + 1))" >>"$SLURM_CONF"
  # It finds its configuration beside Slurm's. Its name must hold the folder, as `alive` wants.
  (MARIADB_TLS_DISABLE_PEER_VERIFICATION=1 exec -a "$dir/slurmdbd" slurmdbd)
  await slurmdbd sacctmgr show cluster
  record add qos hour maxwall=60
  record add qos twenty maxwall=20
  record add qos onegpu
  record add qos single maxsubmitjobsperuser=1
}

# set_up_login gives the site's mount namespace the nodes' names and the profile for Lmod.
set_up_login() {
  grep -E " ($(tr ' ' '|' <<<"${nodes[*]}"))\$" "$dir/hosts" | cat /etc/hosts - >"$dir/hosts-login"
  mount --bind "$dir/hosts-login" /etc/hosts
  mkdir -p "$dir/modules/greeter" "$dir/profile.d"
  echo 'setenv("GREETING", "hello from a module")' >"$dir/modules/greeter/1.0.lua"
  cat >"$dir/profile.d/lmod.sh" <<PROFILE
# OpenHPC's lmod.sh (lmod.spec) leaves a job with what sbatch exported.
[ -z "\$SLURM_NODELIST" ] || return 0
export MODULEPATH=$dir/modules BASH_ENV=$lmod/init/bash
. $lmod/init/bash >/dev/null
PROFILE
  mount --bind "$dir/profile.d" /etc/profile.d
}

# enter_cgroups NODE moves this shell into control groups for one node. They are children of
# the caller's own, so that any limit on the caller covers the jobs too.
enter_cgroups() {
  local controller own
  for controller in freezer memory cpuacct; do
    own=/sys/fs/cgroup/$controller$(sed -n "s/^[0-9]*:$controller://p" /proc/self/cgroup)/$(basename "$dir")-$1
    mkdir "$own"
    echo "$own" >>"$dir/cgroups"
    echo "$BASHPID" >"$own/cgroup.procs"
  done
}

# mount_cgroups shows a node only its own control groups.
mount_cgroups() {
  local controller
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in freezer memory cpuacct; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
  done
}

# remove_cgroups ends what is left on the nodes.
remove_cgroups() {
  local cgroup
  [ -f "$dir/cgroups" ] || return 0
  while read -r cgroup; do
    find "$cgroup" -name cgroup.procs -exec xargs -r -a {} kill -9 ';' || true
    await "the removal of $cgroup" find "$cgroup" -depth -type d -delete
  done <"$dir/cgroups"
  rm "$dir/cgroups"
}

# await WHAT COMMAND... repeats a command until it succeeds.
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "timed out waiting for $1: see $dir/log" >&2; return 1; }
    sleep 0.1
  done
}
