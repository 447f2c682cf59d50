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
stamp="-X github.com/stintml/stint/internal/version.release=$version"

common=$stage/common
mkdir -p "$dist" "$common"/{bin,share/{man/man1,doc/stint,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}}
for arch in amd64 arm64; do
  GOOS=linux GOARCH=$arch go build -trimpath -ldflags '-s -w' -o "$common/bin/stint-agent-linux-$arch" ./cmd/stint-agent
done
go build -trimpath -ldflags "-s -w $stamp" -o "$stage/" ./cmd/stint ./internal/tools/docgen
"$stage/docgen" man "$common/share/man/man1"
"$stage/stint" completion bash >"$common/share/bash-completion/completions/stint"
"$stage/stint" completion zsh >"$common/share/zsh/vendor-completions/_stint"
"$stage/stint" completion fish >"$common/share/fish/vendor_completions.d/stint.fish"
git ls-files -z README.md LICENSE docs examples deploy | tar --null -T - -c | tar -x -C "$common/share/doc/stint"

# deb ROOT ARCH packs an archive's tree under /usr.
deb() {
  local package=$stage/deb-$2 number=${version#v}
  [[ $number == [0-9]*.* ]] || number=0.0.0+$number
  number=${number//-/+}
  mkdir -p "$package/DEBIAN"
  cp -R "$1" "$package/usr"
  gzip -9n "$package"/usr/share/man/man1/*
  cp LICENSE "$package/usr/share/doc/stint/copyright"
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
  [ "$os" = linux ] || GOOS=$os GOARCH=$arch go build -trimpath -ldflags '-s -w' -o "$stage/$name/bin/" ./cmd/stint-agent
  tar -C "$stage" -czf "$dist/$name.tar.gz" "$name"
  [ "$os" != linux ] || deb "$stage/$name" "$arch"
done
(cd "$dist" && shasum -a 256 stint* >SHA256SUMS)
ls "$dist"
