version: "2"

run:
  tests: true
  timeout: 20m

linters:
  default: none
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errcheck
    - errorlint
    - gosec
    - govet
    - ineffassign
    - misspell
    - nilerr
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unused
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      check-type-assertions: true
    gosec:
      excludes:
        - G104 # errcheck covers unchecked errors
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      # Tests run programs, read files and draw seeded numbers of their own choosing.
      - path: _test\.go
        linters: [gosec]
        text: "G(101|115|204|304|404):"
      - path: ^dev/chaos/
        linters: [gosec]
        text: "G404:"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/kazmaps/eventkit

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
