#!/bin/sh
# Starts stint's agent from the storage mount, which cannot run programs itself.
set -eu
: "${STINT_OCI_PLAN:?start a further run of this job with: stint run --set oci.job=OCID}"
if [ -n "${CONDA_ENV_TYPE:-}" ] && command -v conda-unpack >/dev/null; then
  conda-unpack || true
fi
mkdir -p /home/datascience/stint
agent=/home/datascience/stint/stint-agent
cp "/mnt/stint/$STINT_OCI_AGENT" $agent
chmod +x $agent
exec $agent run --plan "/mnt/stint/$STINT_OCI_PLAN" --trial "${STINT_OCI_TRIAL:-0}"
