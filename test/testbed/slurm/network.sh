# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # slurm.sh shares dir, nodes and the addresses
# The ports and networks of the Slurm cluster in $dir.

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
  for node in "${nodes[@]}"; do
    if $site; then cat "$dir/hosts"; else sed "s/.* $node\$/127.0.1.1 $node/" "$dir/hosts"; fi >"$dir/hosts-$node"
  done
}

# named HOST FILE COMMAND... starts a daemon that has this host name, and this file as /etc/hosts.
named() {
  # shellcheck disable=SC2016 # the inner shell expands them
  unshare --uts --mount --propagation slave sh -c 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"' sh "$@"
}

# in_cluster COMMAND... starts a daemon in the cluster's network.
in_cluster() {
  if [ -f "$dir/netns" ]; then nsenter --net="/run/netns/$(cat "$dir/netns")" "$@"; else "$@"; fi
}

# link NODE up|down connects or cuts off a node of a cluster whose nodes are apart.
link() { ip link set "$(cat "$dir/bridge")$1" "$2"; }

remove_networks() {
  local node
  if [ -f "$dir/netns" ]; then
    ip link delete "$(cat "$dir/netns")" || true
    ip netns delete "$(cat "$dir/netns")"
    rm "$dir/netns"
  fi
  if [ -f "$dir/bridge" ]; then
    for node in "${nodes[@]}"; do
      # A node that was cut off may still run steps, and its connections would keep its link for minutes.
      ip netns pids "$(cat "$dir/bridge")$node" | xargs -r kill -9 || true
      ip link delete "$(cat "$dir/bridge")$node"
      ip netns delete "$(cat "$dir/bridge")$node"
    done
    ip link delete "$(cat "$dir/bridge")"
    rm "$dir/bridge"
  fi
}
