version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, nilerr, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
