#!/usr/bin/env bash
# dist.sh VERSION [OS/ARCH...] builds the release archives, the Debian packages and their checksums in DIST (default dist/).
# Every archive holds both Linux agents, since a job's nodes need not be like the machine that submits it.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1
shift
(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
dist=${DIST:-dist}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022
export CGO_ENABLED=0
stamp="-X github.com/stintml/stint/internal/base/version.release=$version"
# With the Makefile's flags, which keep the agent small.
build_agent() {
  go build -trimpath -tags nethttpomithttp2 -ldflags '-s -w -funcalign=16' \
    -gcflags=./...=-l -gcflags=./internal/agent/watch= -gcflags=./internal/protocol/logframe= "$@" ./cmd/stint-agent
}

common=$stage/common
# The checksums must not vouch for what an earlier build left.
rm -f "$dist"/{stint-*.tar.gz,stint_*.deb,SHA256SUMS}
mkdir -p "$dist" "$common"/{bin,share/{man/man1,doc/stint,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}}
for arch in amd64 arm64; do
  GOOS=linux GOARCH=$arch build_agent -o "$common/bin/stint-agent-linux-$arch"
done
go build -trimpath -ldflags "-s -w $stamp" -o "$stage/" ./cmd/stint ./internal/tools/docgen
"$stage/docgen" man "$common/share/man/man1"
"$stage/stint" completion bash >"$common/share/bash-completion/completions/stint"
"$stage/stint" completion zsh >"$common/share/zsh/site-functions/_stint"
"$stage/stint" completion fish >"$common/share/fish/vendor_completions.d/stint.fish"
git ls-files -z README.md LICENSE docs examples deploy | tar --null -T - -c | tar -x --no-same-permissions -C "$common/share/doc/stint"

# The licences of Go and of the linked modules ask to be passed on with the programs.
licences() {
  local module dir file
  printf 'Portions of this software are based on the work of the FreeType Team, and used under the FreeType License.\n\n'
  {
    echo "go $(go env GOROOT)"
    for os in linux darwin; do
      GOOS=$os go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/...
    done
  } | sort -u | while read -r module dir; do
    for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE,licenses/ftl}*; do
      [ ! -f "$file" ] || printf '===== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
    done
  done
}
licences >"$common/share/doc/stint/THIRD-PARTY-LICENSES"

# deb ROOT ARCH packs an archive's tree under /usr.
deb() {
  local package=$stage/deb-$2 number=${version#v}
  [[ $number == [0-9]*.* ]] || number=0.0.0+$number
  # To dpkg 1.0.0~rc1 comes before 1.0.0, and 1.0.0+3+gabc, three commits later, after it.
  number=$(sed -E 's/-(alpha|beta|rc)/~\1/; s/-/+/g' <<<"$number")
  mkdir -p "$package/DEBIAN"
  cp -R "$1" "$package/usr"
  mv "$package"/usr/share/zsh/{site-functions,vendor-completions}
  gzip -9n "$package"/usr/share/man/man1/*
  cp LICENSE "$package/usr/share/doc/stint/copyright"
  (cd "$package" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
  cat >"$package/DEBIAN/control" <<CONTROL
Package: stint
Version: $number
Architecture: $2
Maintainer: The stint authors
Section: science
Priority: optional
Installed-Size: $(du -sk "$package/usr" | cut -f1)
Suggests: git, openssh-client
Description: run machine-learning training jobs wherever you have compute
 One command for this machine, Kubernetes, Slurm, AWS Batch and OCI Data Science.
CONTROL
  dpkg-deb --root-owner-group -Zgzip -z6 --build "$package" "$dist/stint_${number}_$2.deb" >/dev/null
}

for platform; do
  os=${platform%/*} arch=${platform#*/}
  name=stint-$version-$os-$arch
  cp -R "$common" "$stage/$name"
  GOOS=$os GOARCH=$arch go build -trimpath -ldflags "-s -w $stamp" -o "$stage/$name/bin/" ./cmd/stint
  # On Linux one of the two agents is already this machine's.
  [ "$os" = linux ] || GOOS=$os GOARCH=$arch build_agent -o "$stage/$name/bin/"
  tar -C "$stage" --owner=0 --group=0 --numeric-owner -czf "$dist/$name.tar.gz" "$name"
  [ "$os" != linux ] || deb "$stage/$name" "$arch"
done
(cd "$dist" && shasum -a 256 stint* >SHA256SUMS)
ls "$dist"
