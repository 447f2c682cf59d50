#!/usr/bin/env bash
# The long tests, which CI leaves out: run.sh [local|kubernetes|limits|race|fuzz]... (default: all).
set -euo pipefail
# shellcheck source=test/testbed/k8s.sh
. "$(dirname "$0")/../testbed/k8s.sh"
cd "$REPO"

soak_local() { STINT_TEST_SEEDS=${STINT_TEST_SEEDS:-1000} go test -tags e2e -count=1 -timeout 60m -v -run '^TestSoak|^TestNoSequence' ./test/local; }

soak_kubernetes() {
  own_cluster || { echo "this kills the API server, so it runs only on the testbed's own cluster" >&2; return 1; }
  need_cluster kueue
  STINT_TEST_CRASH_APISERVER=$K8S_SCRIPTS/cluster.sh cluster_test -timeout 30m -v -run '^TestSoak' ./test/kubernetes
}

soak_limits() { go test -tags e2e -count=1 -timeout 60m -v ./test/limits; }

# The race detector needs cgo. The programs are built with it too, and write what it finds to files.
soak_race() (
  bin=$(mktemp -d) failed=0
  trap 'rm -r "$bin"' EXIT
  export CGO_ENABLED=1 STINT_TEST_BIN=$bin GORACE="atexit_sleep_ms=0 log_path=$bin/race"
  # The scheduler has no environment, so the programs get the same options as the detector's built-in defaults.
  cc -xc -c -o "$bin/options.o" - <<<"const char *options(void) { return \"$GORACE\"; }"
  go build -race -o "$bin/" \
    -ldflags "-linkmode external -extldflags '-no-pie $bin/options.o -Wl,--defsym=__tsan_default_options=options'" ./cmd/...
  # These measure size or memory, which the detector makes several times larger.
  go test -race -vet=off -count=1 -timeout 30m -skip 'TestProgramIsSmall|TestMemoryDoesNotGrowWithTheLog|TestAnUploadHoldsAtMostOnePartInMemory' ./... || failed=1
  test/local/run.sh -race -timeout 30m || failed=1
  if compgen -G "$bin/race.*" >/dev/null; then
    cat "$bin"/race.*
    failed=1
  fi
  return "$failed"
)

# Each target whose file or name matches FUZZONLY runs for FUZZTIME, on FUZZWORKERS cores.
# An input that fails is saved under testdata/fuzz, to be committed with its fix.
soak_fuzz() {
  local file target output failed=0
  while IFS=' ' read -r file target; do
    file=${file%:*}
    if output=$(go test -vet=off -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZTIME:-30s}" -fuzzminimizetime 30x \
      -parallel "${FUZZWORKERS:-$(nproc)}" "./${file%/*}" </dev/null 2>&1); then
      echo "${file%/*} $target: $(grep -o 'execs: [0-9]*' <<<"$output" | tail -n 1)"
    else
      printf '%s %s failed:\n%s\n' "${file%/*}" "$target" "$(tail -n 40 <<<"$output")"
      failed=1
    fi
  done < <(git grep -o -E '^func Fuzz\w+' -- '*_test.go' | grep -E "${FUZZONLY:-.}")
  return "$failed"
}

(($#)) || set -- local kubernetes limits race fuzz
for part; do "soak_$part"; done
