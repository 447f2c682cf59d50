# shellcheck shell=bash
# What the end-to-end suites share. Programs that they install are kept outside the checkout, in STINT_TESTBED.

export STINT_TESTBED=${STINT_TESTBED:-/var/tmp/stint-testbed}
export AWS_EC2_METADATA_DISABLED=true
REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export REPO
mkdir -p "$STINT_TESTBED/conda"

# need_apt PACKAGE... installs the Debian packages that are missing.
need_apt() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  (
    flock 9
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  ) 9>"$STINT_TESTBED/apt.lock"
}

# need_conda NAME PACKAGE... makes sure that $STINT_TESTBED/conda/NAME holds the conda-forge packages.
need_conda() {
  local prefix=$STINT_TESTBED/conda/$1 package missing=() verb=install
  shift
  for package; do
    grep -qsxF "$package" "$prefix/.requested" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  command -v micromamba >/dev/null || { echo "the end-to-end suites need micromamba on PATH" >&2; return 1; }
  (
    flock 9
    [ -d "$prefix/conda-meta" ] || verb=create
    CONDA_OVERRIDE_CUDA="" micromamba "$verb" -y -q -p "$prefix" -c conda-forge "$@" >/dev/null &&
      printf '%s\n' "${missing[@]}" >>"$prefix/.requested"
  ) 9>"$STINT_TESTBED/conda.lock"
}
