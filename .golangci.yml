version: "2"
linters:
  default: standard
  enable: [bodyclose, errname, errorlint, gocritic, gosec, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      check-type-assertions: true
    gosec:
      # Converting between signed and unsigned bits is this library's job.
      excludes: [G115]
    nolintlint:
      require-explanation: true
    revive:
      enable-default-rules: true
  exclusions:
    rules:
      - source: 'defer \S+\.Close\(\)'
        linters: [errcheck]
      # Tests start programs, use seeded randomness and assert types.
      - path: '(_test\.go|^integration/.*)$'
        linters: [gosec]
      - path: '_test\.go$'
        text: 'Error return value is not checked'
        source: '\.\([\w*]+\)'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/rediskit/rediskit]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
