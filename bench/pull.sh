#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../test/testbed/lib.sh"

need_apt rsync mount hostname
server=$(mktemp -d)
trap '"$REPO/test/testbed/s3.sh" down "$server"' EXIT
"$REPO/test/testbed/s3.sh" up "$server"
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
# shellcheck source=/dev/null
. "$server/env"
"$REPO/test/testbed/slurm.sh" with "$@"
