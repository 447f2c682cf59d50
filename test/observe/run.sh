#!/usr/bin/env bash
# Runs local jobs against a real MLflow server, a real S3 server and a real TensorBoard.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
need_apt git
# TensorBoard imports pkg_resources, which later versions of setuptools lack.
need_conda observe mlflow tensorboard 'setuptools<81'
need_conda vcs 'wandb>=0.20' setuptools-scm hatch-vcs editables uv pip
server=$(mktemp -d)
trap '"$REPO/test/testbed/s3.sh" down "$server"' EXIT
"$REPO/test/testbed/s3.sh" up "$server"
# shellcheck source=/dev/null
. "$server/env"
export AWS_EC2_METADATA_DISABLED=true
cd "$REPO"
PATH=$STINT_TESTBED/conda/observe/bin:$PATH go test -tags e2e -count=1 ./test/observe/ "$@"
