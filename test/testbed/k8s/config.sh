# shellcheck shell=bash
# The certificates and configuration files of a new cluster.

write_config() {
  (cd "$STATE/pki" && write_certificates)
  (cd "$STATE" && write_kubeconfig && write_dns_config)
  # On a busy machine the node may miss heartbeats, and there is no other to move its pods to.
  echo 1h >"$STATE/node-grace"
}

write_node_config() {
  mkdir -p "$NODE_STATE"/{log,cni,flex,varlib,varlog,images}
  (cd "$NODE_STATE" && write_runtime_config && write_kubelet_config)
}

new_certificate() { # NAME SUBJECT OPENSSL-ARG...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
    -keyout "$1.key" -out "$1.crt" -subj "${@:2}" 2>/dev/null
}

write_certificates() {
  local signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  new_certificate ca /CN=test-ca
  # This one serves both the API server and the kubelets.
  new_certificate tls /CN=server "${signed[@]}" \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.244.1.1,IP:10.96.0.1,DNS:$NODE,DNS:kubernetes.default.svc"
  new_certificate admin /O=system:masters/CN=admin "${signed[@]}"
  new_certificate front /CN=front-proxy "${signed[@]}"
  openssl ecparam -name prime256v1 -genkey -noout -out sa.key
}

write_kubeconfig() {
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/pki/ca.crt}}]
users: [{name: admin, user: {client-certificate: $STATE/pki/admin.crt, client-key: $STATE/pki/admin.key}}]
END
}

write_runtime_config() {
  # Every container sees the conda prefixes at their own path. That spares importing gigabytes as layers
  # and, unlike a hostPath volume, is allowed in a restricted namespace.
  ctr oci spec | jq --arg conda "$STINT_TESTBED/conda" 'del(.process.rlimits)
    | .mounts += [{destination: $conda, source: $conda, type: "bind", options: ["rbind", "ro"]}]' >container.json
  cat >containerd.toml <<END
version = 2
root = "$NODE_STATE/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
[grpc]
address = "$NODE_STATE/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$NODE_STATE/container.json"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$K8S_HOME/deb/usr/lib/cni"
conf_dir = "$NODE_STATE/cni"
END
  cat >cni/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR"}]], "routes": [{"dst": "$SERVICE_CIDR"}, {"dst": "$CLUSTER_CIDR"}]}}]}
END
}

write_kubelet_config() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$NODE_STATE/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
clusterDNS: [$CONTROL_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: $NODE_STATE/flex
tlsCertFile: $STATE/pki/tls.crt
tlsPrivateKeyFile: $STATE/pki/tls.key
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
# A collected image could never be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
END
}

write_dns_config() {
  cat >Corefile <<END
.:53 {
  bind $NODE_IP
  template ANY ANY {
    rcode NXDOMAIN
  }
}
cluster.local:53 in-addr.arpa:53 {
  bind $NODE_IP
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $STATE/kubeconfig test
    pods insecure
    ttl 1
  }
}
END
}
