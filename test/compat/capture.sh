#!/usr/bin/env bash
# capture.sh NAME stores what this build writes, as testdata/stored/NAME, for every later build to open.
# Run it as root, after `make build`, for a release that changes a stored format. Never change an earlier capture.
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"
out=$REPO/test/compat/testdata/stored/$1
work=/tmp/stint-capture
mkdir -p "$(dirname "$out")"
mkdir "$out" "$work" "$work"/{home,project}
cp -r "$REPO/bin" "$work" # jobs note where the agent was, and must run when it is no longer there
need_cluster kueue
trap 'cd /; in_cluster kubectl delete namespace capture --wait=false; rm -rf "$work"; release_cluster' EXIT
cd "$work/project"

cat >../home/config.yaml <<'END'
version: 1
default: local
targets:
  local: {backend: local, slots: 2, gpus: 2, preemption: true}
  cluster: {backend: kubernetes, namespace: capture, defaults: {image: "localhost/busybox:1"}}
END
cat >job.yaml <<'END'
version: 1
name: Stored job
labels: {team: vision}
command: |
  echo "attempt $STINT_ATTEMPT loss=0.$STINT_ATTEMPT $WHERE"; cat code.txt
  echo "$STINT_RANK" | tee model.txt > "$STINT_CHECKPOINT_DIR/step"
  test "$STINT_RANK" = 0 || { sleep 1; exit 3; }
env: {WHERE: anywhere}
nodes: 2
resources: {cpus: 0.01, memory: 64Mi}
keep: ["*.txt"]
timeout: 10m
retries: 1
retry: {backoff: 100ms, rules: [{action: stop, exitCodes: [9]}]}
watchdog: [{pattern: loss, within: 5m}]
targets: {cluster: {env: {WHERE: cluster}, keep: []}}
END
echo draft >code.txt
seq -f %0200g 1000 >rows # large enough to be stored in layers
cp job.yaml "$out"

# A held job keeps its submitter's environment, so this one has next to none.
# shellcheck disable=SC2016
stint() { in_cluster sh -c 'exec env -i PATH=/usr/bin:/bin KUBECONFIG="$KUBECONFIG" "$@"' sh STINT_HOME="$work/home" "$work/bin/stint" "$@"; }
in_cluster kubectl create namespace capture
for target in local cluster; do
  run=(run --on "$target" -d)
  [ $target = local ] || run+=(--no-results) # the cluster has no storage
  stint "${run[@]}" --id "$target-failed" -f job.yaml
  stint "${run[@]}" --id "$target-sweep" --sweep x=1,2 -- echo 'loss={{x}}'
  echo code | tee code.txt >>rows
  stint "${run[@]}" --id "$target-held" --hold -- cat code.txt
  stint wait "$target-sweep" "$target-failed" || [ $? = 3 ]
done
sleep 15 # the scheduler leaves, and the Job controller catches up

mkdir "$out"/{expected,podlogs}
for id in {local,cluster}-{failed,sweep,held}; do
  stint get "$id" -o json | jq 'del(.events, .links) | if .finishedAt then . else del(.timeSpent) end' >"$out/expected/$id.json"
  stint logs "$id" >"$out/expected/$id.log"
done
in_cluster kubectl -n capture get jobs,pods,secrets,services,configmaps -o json |
  jq -c '.items[] | select(.kind != "ConfigMap" or (.binaryData == null and .metadata.name != "kube-root-ca.crt"))' >"$out/objects.jsonl"
for pod in $(in_cluster kubectl -n capture get pods -o name); do
  in_cluster kubectl -n capture logs --timestamps "$pod" >"$out/podlogs/${pod#pod/}"
done
tar -C "$work/home" --exclude=./cache --exclude=./targets/local/cache --exclude=./targets/local/reserve --exclude=./targets/cluster -czf "$out/home.tar.gz" .
