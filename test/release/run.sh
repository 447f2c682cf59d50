#!/usr/bin/env bash
# Runs the quickstart, outside the checkout, through each way of getting stint.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/../testbed/lib.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export STINT_HOME=$work/home KUBECONFIG=$work/none
arch=$(go env GOARCH)

# trains NAME PREFIX runs the installed quickstart with nothing but PREFIX's stint on PATH.
trains() {
  mkdir "$work/$1"
  cp "$REPO/examples/quickstart/train.py" "$work/$1"
  (cd "$work/$1" && PATH=$2/bin:$PATH stint run --id "$1" -- python3 train.py --epochs 2 >/dev/null && test -s "stint-out/$1/model.json")
  echo "ok: $1"
}

DIST=$work/dist "$REPO/packaging/dist.sh" v0.0.0-test "linux/$arch" >/dev/null
(cd "$work/dist" && shasum -a 256 --quiet -c SHA256SUMS)
tar -C "$work" -xzf "$work"/dist/*.tar.gz
unpacked=$work/stint-v0.0.0-test-linux-$arch
for file in bin/stint-agent-linux-{amd64,arm64} share/man/man1/stint-run.1 share/bash-completion/completions/stint; do
  test -s "$unpacked/$file"
done
oversized=$(find "$unpacked/bin" -name 'stint-agent-*' -size +16000000c)
[ -z "$oversized" ] || { echo "over the agent's limit of 16 MB: $oversized" >&2; exit 1; }
grep -q '^===== github.com/spf13/cobra' "$unpacked/share/doc/stint/THIRD-PARTY-LICENSES"
trains archive "$unpacked"

# A root of its own keeps the package off this machine.
mkdir -p "$work/root/var/lib/dpkg"/{updates,info}
touch "$work/root/var/lib/dpkg/status"
dpkg --root="$work/root" --force-not-root --log=/dev/null --install "$work"/dist/*.deb >/dev/null
trains deb "$work/root/usr"

git clone -q "file://$REPO" "$work/clone"
make -s -C "$work/clone" demo >"$work/demo.log"
grep -q 'test_accuracy=0.9' "$work/demo.log"
test -s "$work"/clone/stint-out/*/model.json
echo "ok: make demo"
make -s -C "$work/clone" install PREFIX="$work/prefix"
trains install "$work/prefix"

mkdir "$work/module"
cd "$work/module"
cp "$REPO/examples/sdk/main.go" "$REPO/examples/quickstart/train.py" "$REPO/go.sum" .
go mod init example.org/experiment 2>/dev/null
go mod edit -require github.com/stintml/stint@v0.0.0 -replace "github.com/stintml/stint=$work/clone"
go build -mod=mod -o "$work/experiment" . 2>"$work/build.log" || { cat "$work/build.log" >&2; exit 1; }
PATH=$work/prefix/bin:$PATH "$work/experiment" >/dev/null
test -s results/model.json
echo "ok: the SDK from another module"
