#!/usr/bin/env bash
# Measures stint beside its peers. Run it on a quiet machine, after `make build`.
#
#   bench/run.sh                 everything
#   bench/run.sh local           one area
#   bench/run.sh local/sweep     one benchmark
#
# An area is two files. AREA_test.go holds TestAREA, with a subtest for each benchmark.
# AREA.sh installs and starts what they need, and then runs its arguments.
set -euo pipefail
cd "$(dirname "$0")"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export STINT_TEST_BIN=${STINT_TEST_BIN:-$(dirname "$PWD")/bin} STINT_BENCH_REPORT=$work/report
[ -x "$STINT_TEST_BIN/stint" ] || { echo "$STINT_TEST_BIN has no stint: run make build" >&2; exit 2; }

areas=()
for script in *.sh; do
  [ "$script" = run.sh ] || areas+=("${script%.sh}")
done
(($#)) || set -- "${areas[@]}"
for name; do
  [[ " ${areas[*]} " == *" ${name%%/*} "* ]] || { echo "there is no area ${name%%/*}: there are ${areas[*]}" >&2; exit 2; }
done

go test -c -tags e2e -o "$work/bench" .
: >"$STINT_BENCH_REPORT"
status=0
for name; do
  area=${name%%/*} pattern=
  [ "$area" = "$name" ] || pattern="/^${name#*/}\$"
  "./$area.sh" "$work/bench" -test.timeout 30m -test.run "(?i)^Test$area\$$pattern" || status=1
done

[ -s "$STINT_BENCH_REPORT" ] || { echo "nothing was measured" >&2; exit 1; }
printf '\n%s, %s cores\n' "$(uname -sm)" "$(getconf _NPROCESSORS_ONLN)"
cat "$STINT_BENCH_REPORT"
exit $status
