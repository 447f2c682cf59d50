#!/usr/bin/env bash
# The long tests, which CI leaves out: run.sh [local|kubernetes|race|fuzz]... (default: all).
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"
cd "$REPO"

soak_local() { go test -tags e2e -count=1 -timeout 30m -v -run '^TestSoak' ./test/local; }

soak_kubernetes() {
  own_cluster || { echo "this kills the API server, so it runs only on the testbed's own cluster" >&2; return 1; }
  need_cluster kueue
  STINT_TEST_CRASH_APISERVER=$K8S_SCRIPTS/cluster.sh cluster_test -timeout 30m -v -run '^TestSoak' ./test/kubernetes
}

# The race detector needs cgo. The programs are built with it too, and write what it finds to files.
soak_race() {
  local bin
  bin=$(mktemp -d)
  CGO_ENABLED=1 go build -race -o "$bin/" ./cmd/...
  CGO_ENABLED=1 STINT_TEST_BIN=$bin GORACE="atexit_sleep_ms=0 log_path=$bin/race" go test -race -timeout 30m ./...
  if compgen -G "$bin/race.*" >/dev/null; then
    cat "$bin"/race.*
    return 1
  fi
  rm -r "$bin"
}

soak_fuzz() {
  local file target
  git grep -o -E '^func Fuzz\w+' -- '*_test.go' | while IFS=' ' read -r file target; do
    echo "${file%:*} $target"
    go test -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZTIME:-30s}" "./$(dirname "${file%:*}")" | tail -n 20
  done
}

(($#)) || set -- local kubernetes race fuzz
for part; do "soak_$part"; done
