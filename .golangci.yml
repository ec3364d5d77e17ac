version: "2"
run:
  build-tags: [s3, kafka]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The layers of internal/, from the bottom: base, format, storage, engine, kafka. The API is built
    # on those, and the tools on the API. Tests may import anything.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["**/internal/base/**", "!$test"]
          deny: &upward [{pkg: github.com/foldlog/foldlog/, desc: a layer imports only itself and those below it}]
          allow:
            - github.com/foldlog/foldlog/internal/base/
        format:
          list-mode: lax
          files: ["**/internal/format/**", "!$test"]
          deny: *upward
          allow:
            - github.com/foldlog/foldlog/internal/base/
            - github.com/foldlog/foldlog/internal/format/
        storage:
          list-mode: lax
          files: ["**/internal/storage/**", "!$test"]
          deny: *upward
          allow:
            - github.com/foldlog/foldlog/internal/base/
            - github.com/foldlog/foldlog/internal/format/
            - github.com/foldlog/foldlog/internal/storage/
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          deny: *upward
          allow:
            - github.com/foldlog/foldlog/internal/base/
            - github.com/foldlog/foldlog/internal/format/
            - github.com/foldlog/foldlog/internal/storage/
            - github.com/foldlog/foldlog/internal/engine/
        kafka:
          list-mode: lax
          files: ["**/internal/kafka/**", "!$test"]
          deny: *upward
          allow:
            - github.com/foldlog/foldlog/internal/base/
            - github.com/foldlog/foldlog/internal/format/
            - github.com/foldlog/foldlog/internal/storage/
            - github.com/foldlog/foldlog/internal/engine/
            - github.com/foldlog/foldlog/internal/kafka/
        api:
          list-mode: lax
          files: ["**/store/**", "**/log/**", "**/compactor/**", "**/snapshot/**", "!$test"]
          deny:
            - {pkg: github.com/foldlog/foldlog/internal/tools/, desc: the tools are built on the API}
            - {pkg: github.com/foldlog/foldlog/internal/test/, desc: only tests import the test rigs}
        tools:
          list-mode: lax
          files: ["**/internal/tools/**", "!$test"]
          deny: [{pkg: github.com/foldlog/foldlog/internal/test/, desc: only tests import the test rigs}]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-naming
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
