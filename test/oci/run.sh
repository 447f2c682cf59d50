#!/usr/bin/env bash
# Runs jobs through the OCI driver against a stand-in, and checks that with Oracle's own Python clients.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"

# CI leaves out the ADS files, whose packages are slow to install, and the tests that mostly wait.
packages=(oci==2.189.0 oracle-ads==2.15.2 click docker) skip='^TestLiveAccount$'
if [ "${CI:-}" = true ]; then
  packages=(oci==2.189.0) skip+='|ADS|Slowly'
else
  need_apt rclone fuse3
  need_conda notebook python=3.12 nbclient nbformat ipykernel
fi
need_apt iproute2 python3 python3-venv git
need_conda pytorch pytorch-cpu scikit-learn
venv=$STINT_TESTBED/oci-python
if ! grep -qsF "${packages[*]}" "$venv/.requested"; then
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install -q --no-compile --disable-pip-version-check "${packages[@]}"
  echo "${packages[*]}" >>"$venv/.requested"
fi

cd "$REPO"
# The tests get a network that holds nothing but loopback, so no client can reach a real service, and mounts of their own.
go test -tags e2e -count=1 -parallel 4 -timeout 20m -skip "$skip" \
  -exec "unshare --net --mount sh -c 'ip link set lo up && exec \"\$@\"' offline" ./test/oci/ "$@"
