version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [errorlint, misspell, unconvert, nilerr, bodyclose, copyloopvar]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
