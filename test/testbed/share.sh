#!/bin/bash
# share.sh WEIGHT CMD... runs CMD, and all that it starts, with a fixed share of the processors. It needs root and cgroup v1.
#
# Linux otherwise gives a weight of 1 to each thread or, with autogroups, to a whole session, however many suites run in it.
set -euo pipefail

# A child of the caller's own cgroup, so that any limit on the caller still holds.
parent=$(awk -F: '$2 ~ /(^|,)cpu(,|$)/ { print "/sys/fs/cgroup/" $2 $3 }' /proc/self/cgroup)
[ -n "$parent" ] || { echo "$0 needs the cpu controller of cgroup v1" >&2; exit 1; }
own=${parent%/}/share-$$

# A helper that outlives CMD, such as a shared ssh connection, goes back to the parent.
remove_cgroup() {
  local pid
  for pid in $(<"$own/cgroup.procs"); do
    echo "$pid" 2>/dev/null >"$parent/cgroup.procs" || true # it may have ended
  done
  rmdir "$own" || true # an empty cgroup that is left does no harm
}

mkdir -p "$own"
trap remove_cgroup EXIT
echo $(($1 * 1024)) >"$own/cpu.shares"
(
  echo "$BASHPID" >"$own/cgroup.procs"
  exec "${@:2}"
)
