#!/usr/bin/env bash
# Lints all code, tests too, and type-checks the source. It installs the tools that it needs.
set -euo pipefail
# shellcheck source=test/testbed/lib.sh
. "$(dirname "$0")/testbed/lib.sh"
need_conda tools golangci-lint ruff mypy
need_conda web shellcheck typescript biome
export PATH=$STINT_TESTBED/conda/tools/bin:$STINT_TESTBED/conda/web/bin:$PATH
cd "$REPO"

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }
step() { echo "lint: $1"; }

step "go vet, also for macOS"
go vet -tags e2e ./...
GOOS=darwin GOARCH=arm64 go build ./...
step "go.mod"
go mod tidy -diff
step golangci-lint
# Its cache holds absolute paths, so what it kept from a checkout that has moved would fail this one.
GOLANGCI_LINT_CACHE=$STINT_TESTBED/golangci/$(cksum <<<"$REPO" | cut -d ' ' -f 1) golangci-lint run ./...
step shellcheck
files '*.sh' .ci/run | xargs -0 shellcheck -x
step ruff
ruff check --quiet --no-cache .
step mypy
# One at a time, since many are called train.py. The frameworks that they import are not installed here.
files '*.py' ':!:test/' ':!:*/testdata/*' | xargs -0 -n 1 mypy --cache-dir "$STINT_TESTBED/mypy" --no-error-summary \
  --strict --ignore-missing-imports --allow-subclassing-any --allow-untyped-calls --allow-untyped-decorators
step "tsc and biome"
CONDA_PREFIX=$STINT_TESTBED/conda/web tsc --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --target es2023 --module esnext --lib es2023,dom,dom.iterable internal/dashboard/static/*.js
biome lint --error-on-warnings internal/dashboard/static/*.js
