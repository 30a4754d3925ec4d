version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        pure:
          files:
            - "**/internal/{api,codec,core,explain,mpi,shell,sim,site,task,template}/**"
            - "**/internal/server/{commit,health,links,links/underway,reactor,relay}/*.go"
            - "**/internal/worker/creates/*.go"
            - "**/internal/worker/uplink/mailbox/*.go"
            - "!$test"
          # The longest match wins, so a new package of ours is denied until it is listed as pure.
          list-mode: lax
          allow:
            - github.com/sortie-hpc/sortie/internal/api$
            - github.com/sortie-hpc/sortie/internal/transport/codec$
            - github.com/sortie-hpc/sortie/internal/core$
            - github.com/sortie-hpc/sortie/internal/worker/creates$
            - github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox$
            - github.com/sortie-hpc/sortie/internal/system/lazy$
            - github.com/sortie-hpc/sortie/internal/worker/mpi/pmi1$
            - github.com/sortie-hpc/sortie/internal/core/
            - github.com/sortie-hpc/sortie/internal/explain$
            - github.com/sortie-hpc/sortie/internal/task/shell$
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/server/commit$
            - github.com/sortie-hpc/sortie/internal/server/health$
            - github.com/sortie-hpc/sortie/internal/server/links$
            - github.com/sortie-hpc/sortie/internal/server/links/underway$
            - github.com/sortie-hpc/sortie/internal/server/reactor$
            - github.com/sortie-hpc/sortie/internal/server/relay$
            - github.com/sortie-hpc/sortie/internal/site$
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/task/template$
          deny:
            - pkg: github.com/sortie-hpc/sortie/
              desc: a pure package imports only other pure packages
            - pkg: os
              desc: &no-io a pure package does no I/O, so that the simulator can drive it
            - pkg: net
              desc: *no-io
            - pkg: syscall
              desc: *no-io
            - pkg: golang.org/x/sys
              desc: *no-io
        cli:
          files: ["**/internal/**", "!**/internal/cli/**"]
          deny:
            - pkg: github.com/sortie-hpc/sortie/internal/cli$
              desc: only main imports the command line
        server:
          files: ["**/internal/server/**", "!$test"]
          deny:
            - pkg: github.com/sortie-hpc/sortie/internal/worker
              desc: the server and the worker share only the messages in wire
        worker:
          files: ["**/internal/worker/**", "!$test"]
          deny:
            - pkg: github.com/sortie-hpc/sortie/internal/server
              desc: the server and the worker share only the messages in wire
    errcheck:
      # Not (*os.File).Close, which is where a network file system reports a failed write.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (net.Listener).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
  exclusions:
    rules:
      # A deferred Close is for what was only read, or for the way out after another error.
      - linters: [errcheck]
        source: '^\s*defer [\w.]+\.Close\(\)'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
