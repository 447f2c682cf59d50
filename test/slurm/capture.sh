#!/usr/bin/env bash
# capture.sh NAME keeps the storage that this build writes, as backend/slurm/testdata/stored/NAME, for every later build to open.
# Run it as root, after `make build`, for a release that changes a stored format. Never change an earlier capture.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
[ -n "${STINT_TEST_SLURM:-}" ] || exec "$REPO/test/testbed/slurm.sh" with "$0" "$1"

out=$REPO/backend/slurm/testdata/stored/$1
work=/tmp/stint-capture-slurm
mkdir -p "$(dirname "$out")"
mkdir "$out" "$work" "$work/project"
trap 'rm -rf "$work"' EXIT
cd "$work/project"
export STINT_HOME=$work/home HOME=$work PATH=$REPO/bin:$PATH
stint target add hpc --backend slurm "storage=$work/storage"
stint target use hpc

# shellcheck disable=SC2016
stint run -d --id failed --name 'Stored job' --label team=vision --retries 1 --set retry.backoff=0s -- \
  sh -c 'echo "attempt $STINT_ATTEMPT"; echo model | tee model.txt >"$STINT_CHECKPOINT_DIR/step"; exit 3'
stint run -d --id skipped --after failed -- true
stint run -d --id sweep --sweep x=1,2 -- echo 'loss={{x}}'
stint run -d --id cancelled --hold -- true
stint cancel cancelled --reason 'not needed'
stint wait sweep failed skipped cancelled || [ $? = 3 ]
cp -r "$work/storage/jobs" "$out"
