#!/bin/bash
# Real controllers for the test cluster, built from their Go modules and run as pods with their own manifests.
#
#   addon.sh build NAME...  build each once for its version, under $STINT_TESTBED/k8s/bin
#   addon.sh start NAME...  install those that are missing, and wait until all are ready
#   addon.sh stop NAME...   scale them to zero; their CRDs stay

# shellcheck source=test/testbed/k8s/common.sh
. "$(dirname "$0")/common.sh"

# The order of installation. training-operator and mpi-operator both define mpijobs.kubeflow.org, and the first
# keeps it. Kueue is last so that the kinds it manages exist when it starts.
ORDER=(mpi-operator training-operator jobset trainer spark-operator metrics-server kueue)

# describe NAME sets the variables that say where a controller comes from.
describe() {
  name=$1 package='' manifests='' arguments='[]' toolchain=${GOTOOLCHAIN:-auto}
  case $name in
  etcd) module=go.etcd.io/etcd/server/v3 version=$ETCD_VERSION ;;
  kueue) module=sigs.k8s.io/kueue version=v0.19.2 package=/cmd/kueue manifests=config/default ;;
  mpi-operator) module=github.com/kubeflow/mpi-operator version=v0.8.2 package=/cmd/mpi-operator manifests=manifests/overlays/standalone ;;
  training-operator)
    module=github.com/kubeflow/training-operator version=v1.9.4 package=/cmd/training-operator.v1 manifests=manifests/overlays/standalone
    arguments='["--pytorch-init-container-image=localhost/busybox:1", "--mpi-kubectl-delivery-image=localhost/kubectl-delivery:1"]' ;;
  jobset) module=sigs.k8s.io/jobset version=v0.12.0 manifests=config/default ;;
  trainer)
    module=github.com/kubeflow/trainer/v2 version=v2.4.0 package=/cmd/trainer-controller-manager manifests=manifests/overlays/manager
    toolchain=go1.27.3 ;;
  spark-operator) module=github.com/kubeflow/spark-operator/v2 version=v2.5.2 package=/cmd/operator ;;
  metrics-server)
    module=sigs.k8s.io/metrics-server version=v0.8.1 package=/cmd/metrics-server manifests=manifests/overlays/release
    arguments='["--kubelet-certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"]' ;;
  *) echo "unknown add-on $name" >&2; exit 2 ;;
  esac
  program=$K8S_HOME/bin/$name-$version
  work=$STATE/addons/$name
}

build() {
  [ ! -x "$program" ] || return 0
  echo "building $name $version"
  local scratch
  scratch=$(mktemp -d)
  (cd "$scratch" && export GOTOOLCHAIN=$toolchain && go mod init testbed && go get -tool "$module$package@$version" &&
    CGO_ENABLED=0 go build -ldflags='-s -w' -o "$program.new" "$module$package") >"$scratch/log" 2>&1 ||
    { cat "$scratch/log" >&2; return 1; }
  mv "$program.new" "$program"
  rm -r "$scratch"
}

source_dir() { (cd / && GOTOOLCHAIN=$toolchain go mod download -json "$module@$version" | jq -r .Dir); }

# render prints the controller's manifests as a JSON array.
render() {
  local source
  source=$(source_dir)
  if [ "$name" = trainer ]; then
    # Its overlay would download JobSet.
    cp -r --no-preserve=mode "$source/manifests" "$work/"
    source=$work
    sed -i '/third-party/d' "$source/$manifests/kustomization.yaml"
  fi
  kube kustomize "$source/$manifests" 2>/dev/null | kube label --local -f - -o json test-addon="$name" | jq -s '[.[] | .items[]? // .]'
}

# spark-operator calls spark-submit, so it runs in the image that need_image makes of the conda prefix spark.
deploy_spark_operator() {
  kube apply --server-side -f "$(source_dir)/config/crd/bases" >/dev/null
  # kubectl fails at once while a new CRD's conditions are null, so it is asked again.
  await "Spark's CRDs" kube wait --for=condition=Established crd/{sparkapplications,scheduledsparkapplications,sparkconnects}.sparkoperator.k8s.io
  "$SCRIPTS/image.sh" conda spark
  sed "s#PROGRAM#$program#" "$SCRIPTS/spark-operator.yaml" | kube apply --server-side -f - -o json | jq .items >"$work/all.json"
}

# Its own ClusterRole lacks a right that it needs to resume a job that had started.
prepare_mpi_operator() {
  jq 'map(if .kind == "ClusterRole" and .metadata.name == "mpi-operator"
    then .rules += [{apiGroups: ["batch"], resources: ["jobs/status"], verbs: ["update"]}] else . end)' "$work/all.json" >"$work/kept.json"
  mv "$work/kept.json" "$work/all.json"
}

# Since 0.19 its stock configuration leaves out the training operator's kinds, which a site with that operator turns on.
prepare_kueue() {
  jq 'map(if .kind == "ConfigMap" then .data |= map_values(gsub("# (?<line>- .kubeflow.org/(pytorchjob|tfjob))"; .line)) else . end)' \
    "$work/all.json" >"$work/kept.json"
  mv "$work/kept.json" "$work/all.json"
}

prepare_training_operator() {
  if kube get crd mpijobs.kubeflow.org -o 'jsonpath={.spec.versions[*].name}' 2>/dev/null | grep -q v2beta1; then
    jq 'map(select(.metadata.name != "mpijobs.kubeflow.org"))' "$work/all.json" >"$work/kept.json"
    mv "$work/kept.json" "$work/all.json"
    arguments=$(jq -c '. + (["pytorchjob", "tfjob"] | map("--enable-scheme=" + .))' <<<"$arguments")
  else
    # An MPIJob's launcher waits for this image to copy kubectl in, which stint's jobs do not call.
    mkdir -p "$work/delivery"
    cp "$K8S_HOME/deb/bin/busybox" "$work/delivery/true"
    "$SCRIPTS/image.sh" import localhost/kubectl-delivery:1 "$work/delivery" /true
  fi
  # The stock wait for the master trusts nslookup's exit code, and busybox 1.35 exits 1 when any search suffix misses.
  mkdir -p "$work/root/etc/config"
  cat >"$work/root/etc/config/initContainer.yaml" <<'END'
- name: init-pytorch
  image: {{.InitContainerImage}}
  imagePullPolicy: Never
  command: [sh, -c, 'for i in $(seq {{.MaxTries}}); do nslookup {{.MasterAddr}} | grep -q ^Name: && exit 0; sleep 1; done; exit 1']
END
}

deploy() {
  mkdir -p "$work/root"
  if [ "$name" = spark-operator ]; then deploy_spark_operator; return; fi
  render >"$work/all.json"
  [ "$name" != training-operator ] || prepare_training_operator
  [ "$name" != kueue ] || prepare_kueue
  [ "$name" != mpi-operator ] || prepare_mpi_operator
  install -d -m 1777 "$work/root/tmp"
  cp "$program" "$work/root/manager"
  "$SCRIPTS/image.sh" import "localhost/$name:1" "$work/root" /manager
  rm -r "$work/root"
  # A controller that is starved of CPU must not be restarted for a missed probe or a lost election.
  # Its CRDs are too big for a client-side apply.
  jq --arg image "localhost/$name:1" --argjson arguments "$arguments" '{apiVersion: "v1", kind: "List", items: map(
    if .kind == "Deployment" then .spec.template.spec.containers[0] |= (
      .image = $image | .imagePullPolicy = "Never" | .args += $arguments | .securityContext.runAsUser = 65532
      | .resources = {requests: {cpu: "100m"}} | del(.livenessProbe)
      | if .readinessProbe then .readinessProbe += {initialDelaySeconds: 0, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 300} else . end)
    elif .kind == "ConfigMap" then .data |= map_values(sub("leaderElect: true"; "leaderElect: false"))
    else . end)}' "$work/all.json" | kube apply --server-side --force-conflicts -f - >/dev/null
}

scale() {
  read -r namespace deployment < <(jq -r '.[] | select(.kind == "Deployment").metadata | "\(.namespace) \(.name)"' "$work/all.json")
  kube -n "$namespace" scale deployment "$deployment" --replicas="$1" >/dev/null
}

# A controller writes its webhook's certificate to a Secret, and the kubelet refreshes a Secret volume
# about once a minute, or when the pod is touched.
ready() {
  kube -n "$namespace" rollout status deployment "$deployment" --timeout=1s && return
  [ "$namespace" = kube-system ] || kube -n "$namespace" annotate pod --all --overwrite "touched=$SECONDS"
  return 1
}

start() {
  local addon wanted=()
  for addon in "${ORDER[@]}"; do
    [[ " $* " != *" $addon "* ]] || wanted+=("$addon")
  done
  for addon in "${wanted[@]}"; do
    describe "$addon"
    [ -e "$work/installed" ] || deploy
    touch "$work/installed"
  done
  for addon in "${wanted[@]}"; do
    describe "$addon"
    scale 1
    await "$name" ready
    echo "$name ready after ${SECONDS}s"
  done
}

mkdir -p "$K8S_HOME/bin"
case ${1:-} in
build)
  for addon in "${@:2}"; do
    describe "$addon"
    [ -x "$program" ] || (flock 9 && build) 9>"$K8S_HOME/build.lock"
  done ;;
start)
  "$0" build "${@:2}"
  exec 9>"$STATE/addons.lock"
  flock 9
  start "${@:2}" 9>&- ;;
stop) for addon in "${@:2}"; do describe "$addon" && scale 0; done ;;
*) echo "usage: $0 build|start|stop NAME..." >&2; exit 2 ;;
esac
