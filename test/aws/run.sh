#!/usr/bin/env bash
# The AWS driver and the S3 store, against a real S3 server and the stand-in for
# Batch, SageMaker and CloudWatch Logs. It needs root. Arguments go to `go test`.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../testbed/lib.sh"

need_apt mount hostname
need_conda boto3 python=3.12 boto3
need_conda pytorch pytorch-cpu scikit-learn

server=$(mktemp -d)
trap '"$REPO/test/testbed/s3.sh" down "$server"' EXIT
"$REPO/test/testbed/s3.sh" up "$server"

# No account of the user's is within reach.
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
# shellcheck source=/dev/null
. "$server/env"

cd "$REPO"
go test -tags e2e -count=1 -parallel 8 ./test/aws/ "$@"
