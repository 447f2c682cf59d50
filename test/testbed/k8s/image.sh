#!/bin/bash
# Images for the test cluster, made from folders. They go to the first node, or to node $K8S_NODE.
#
#   image.sh base                     localhost/pause:1 and localhost/busybox:1
#   image.sh conda NAME               localhost/NAME:1: busybox, bash and glibc, with the conda prefix NAME on PATH
#   image.sh import REF DIR [ARG...]  DIR as the one-layer image REF, with the entrypoint ARG...

# shellcheck source=test/testbed/k8s/common.sh
. "$(dirname "$0")/common.sh"
use_node "${K8S_NODE:-1}"
work=$(mktemp -d "$STATE/image.XXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root
environment=(PATH=/usr/local/bin:/usr/bin:/bin)

json_list() { (($#)) || { echo null; return; }; printf '%s\n' "$@" | jq -Rn '[inputs]'; }

import() {
  tar -C "$2" --numeric-owner -cf "$work/layer.tar" .
  jq -n --arg layer "sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" \
    --argjson env "$(json_list "${environment[@]}")" --argjson entrypoint "$(json_list "${@:3}")" \
    '{architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
      config: {Env: $env, Entrypoint: $entrypoint}}' >"$work/config.json"
  jq -n --arg ref "$1" '[{Config: "config.json", RepoTags: [$ref], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -c manifest.json config.json layer.tar |
    on_node ctr -a "$NODE_STATE/containerd.sock" -n k8s.io images import - >/dev/null
}

add_busybox() {
  mkdir -p "$root"/{bin,etc,root,usr/bin}
  install -d -m 1777 "$root/tmp"
  cp "$K8S_HOME/deb/bin/busybox" "$root/bin/"
  "$root/bin/busybox" --install "$root/bin"
  ln -s /bin/env "$root/usr/bin/env"
  echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
  echo 'root:x:0:' >"$root/etc/group"
}

add_glibc() {
  local lib=/lib/x86_64-linux-gnu
  mkdir -p "$root$lib" "$root/lib64"
  cp -L /lib64/ld-linux-x86-64.so.2 "$root/lib64/"
  cp -L $lib/lib{c.so.6,m.so.6,mvec.so.1,dl.so.2,pthread.so.0,rt.so.1,util.so.1,resolv.so.2,nsl.so.1,tinfo.so.6} "$root$lib/"
  cp -L /bin/bash "$root/bin/"
  echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
}

base() {
  add_busybox
  import localhost/pause:1 "$root" /bin/sleep 2147483647
  import localhost/busybox:1 "$root"
}

conda() {
  local prefix=$STINT_TESTBED/conda/$1
  [ -d "$prefix" ] || { echo "there is no conda prefix $prefix" >&2; return 1; }
  [ ! -e "$NODE_STATE/images/$1" ] || return 0
  add_busybox
  add_glibc
  environment=("PATH=$prefix/bin:/usr/local/bin:/usr/bin:/bin" "CONDA_PREFIX=$prefix" LANG=C.UTF-8)
  [ ! -d "$prefix/lib/jvm" ] || environment+=("JAVA_HOME=$prefix/lib/jvm")
  local entrypoint=() pyspark=("$prefix"/lib/python3.??/site-packages/pyspark)
  if [ -d "${pyspark[0]}" ]; then
    environment+=("SPARK_HOME=${pyspark[0]}")
    install -D "$SCRIPTS/spark-entrypoint.sh" "$root/opt/entrypoint.sh"
    entrypoint=(/opt/entrypoint.sh)
  fi
  import "localhost/$1:1" "$root" "${entrypoint[@]}"
  touch "$NODE_STATE/images/$1"
}

case ${1:-} in
base | conda | import) "$@" ;;
*) echo "usage: $0 base|conda NAME|import REF DIR [ARG...]" >&2; exit 2 ;;
esac
