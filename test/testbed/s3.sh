#!/usr/bin/env bash
# A real S3 server (SeaweedFS) that checks signatures, with the bucket "stint".
#
#   s3.sh install                   fetch the server; `up` does so too, but needs the network for it
#   s3.sh up DIR [ADDRESS [PORT]]   start it on 127.0.0.1, or ADDRESS, and write DIR/env
#   s3.sh down DIR                  stop it and delete DIR
#
# DIR/env exports STINT_TEST_S3_ENDPOINT, STINT_TEST_S3_BUCKET and the AWS_* keys.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

KEY=stint-test SECRET=stint-test-secret BUCKET=stint

# free_ports N prints N ports that are unused and below the range that the kernel hands out.
free_ports() {
  local port=$((20000 + RANDOM % 12000)) left=$1
  while ((left)); do
    port=$((port + 1))
    grep -qsi ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6 && continue
    printf '%s ' $port
    left=$((left - 1))
  done
  echo
}

up() {
  local dir address=${2:-127.0.0.1} port
  mkdir -p "$1/data"
  dir=$(cd "$1" && pwd)
  read -ra port < <(free_ports 8)
  local endpoint=http://$address:${3:-${port[0]}}
  cat >"$dir/identities.json" <<END
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
                 "credentials": [{"accessKey": "$KEY", "secretKey": "$SECRET"}]}]}
END
  setsid "$STINT_TESTBED/conda/tools/bin/weed" -logtostderr server -dir="$dir/data" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=64 -volume.preStopSeconds=0 \
    -volume.minFreeSpace=100MiB -master.port="${port[1]}" -master.port.grpc="${port[2]}" \
    -volume.port="${port[3]}" -volume.port.grpc="${port[4]}" \
    -filer.port="${port[5]}" -filer.port.grpc="${port[6]}" -filer.localSocket="$dir/filer.sock" \
    -s3 -s3.config="$dir/identities.json" -s3.ip.bind="$address" -s3.port="${endpoint##*:}" -s3.port.grpc="${port[7]}" \
    -s3.port.iceberg=0 -s3.localSocket="$dir/s3.sock" </dev/null >"$dir/log" 2>&1 &
  echo $! >"$dir/pid"

  local request=(curl -fsS -o /dev/null --noproxy '*' --max-time 20 --aws-sigv4 aws:amz:us-east-1:s3 --user "$KEY:$SECRET"
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD') deadline=$((SECONDS + 120))
  # The first object makes the server allocate its volumes, which is the last thing to become ready.
  until {
    "${request[@]}" -X PUT "$endpoint/$BUCKET" || true
    "${request[@]}" -X PUT -H 'content-type: text/plain' -d ready "$endpoint/$BUCKET/ready"
  } 2>"$dir/probe"; do
    if ((SECONDS > deadline)) || ! kill -0 "$(cat "$dir/pid")" 2>/dev/null; then
      tail -n 20 "$dir/log" "$dir/probe" >&2
      down "$dir"
      echo "the S3 server did not start" >&2
      return 1
    fi
    sleep 0.2
  done
  echo "export STINT_TEST_S3_ENDPOINT=$endpoint STINT_TEST_S3_BUCKET=$BUCKET" \
    "AWS_ACCESS_KEY_ID=$KEY AWS_SECRET_ACCESS_KEY=$SECRET AWS_SESSION_TOKEN= AWS_REGION=us-east-1" >"$dir/env"
}

down() {
  [ -f "$1/pid" ] || return 0
  local pid
  pid=$(cat "$1/pid")
  # The number may have passed to another program since.
  if grep -qsaF -- "-dir=$(cd "$1" && pwd)/data" "/proc/$pid/cmdline"; then
    kill -KILL "$pid"
    while grep -qsa . "/proc/$pid/cmdline"; do sleep 0.05; done
  fi
  rm -rf "$1"
}

case ${1:-} in
install) need_conda tools seaweedfs && need_apt curl ;;
up) need_conda tools seaweedfs && need_apt curl && up "${2:?which folder?}" "${@:3}" ;;
down) down "${2:?which folder?}" ;;
*) sed -n '2,8s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
