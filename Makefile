PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath
# The agent has a size limit. It needs no HTTP/2, and less padding between functions costs it no speed that matters.
# Nor does leaving stint's own functions out of line, except in the packages that go through a log byte by byte.
BUILD_AGENT := go build -tags nethttpomithttp2 -ldflags '-s -w -funcalign=16' -gcflags=./...=-l -gcflags=./internal/agent/watch= -gcflags=./internal/protocol/logframe=
BUILD_STINT := go build -ldflags '-s -w -X github.com/stintml/stint/internal/base/version.release=$(VERSION)'
AGENTS := bin/stint-agent bin/stint-agent-linux-amd64 bin/stint-agent-linux-arm64

.PHONY: build native install demo test lint generate bench dist e2e clean

build: native
	GOOS=linux GOARCH=amd64 $(BUILD_AGENT) -o bin/stint-agent-linux-amd64 ./cmd/stint-agent
	GOOS=linux GOARCH=arm64 $(BUILD_AGENT) -o bin/stint-agent-linux-arm64 ./cmd/stint-agent

# All that jobs on this machine need.
native:
	$(BUILD_STINT) -o bin/stint ./cmd/stint
	$(BUILD_AGENT) -o bin/stint-agent ./cmd/stint-agent

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 0755 bin/stint $(AGENTS) '$(DESTDIR)$(PREFIX)/bin'

demo: native
	bin/stint run --on local --name quickstart --workdir examples/quickstart -- python3 train.py

test: native
	STINT_TEST_BIN='$(CURDIR)/bin' go test -count=1 ./...

lint:
	test/lint.sh

# Rewrites what comes from the code: the references, the capability tables and the list of what must be kept working.
generate:
	go generate ./...
	go run ./internal/tools/docgen docs docs
	go test ./test/compat -run TestNothingOfferedIsTakenAway -update

dist:
	packaging/dist.sh '$(VERSION)'

bench: build
	bench/run.sh

# Each end-to-end suite installs and starts the real services that it needs, as root. PART is its argument.
e2e: e2e-kubernetes
e2e-%: build
	STINT_TEST_BIN='$(CURDIR)/bin' test/$*/run.sh $(PART)

clean:
	rm -rf bin dist
