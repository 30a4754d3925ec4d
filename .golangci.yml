version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        # Each top folder may import its own packages and those that are listed for it. A name that ends in $
        # leaves out the packages below it. Only `cli` and `sim` have no list, and no list has them.
        system:
          files: ["**/internal/system/**", "!$test"]
          list-mode: lax
          deny: &other-folders
            - pkg: github.com/sortie-hpc/sortie/internal/
              desc: this import is against the arrows in docs/internals/architecture.md
          allow:
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/task/template$
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol$
            - github.com/sortie-hpc/sortie/internal/transport/unixmsg
        transport:
          files: ["**/internal/transport/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/system
        task:
          files: ["**/internal/task/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/site/yamlfile
            - github.com/sortie-hpc/sortie/internal/system/filestate
            - github.com/sortie-hpc/sortie/internal/system/lazy
            - github.com/sortie-hpc/sortie/internal/system/taskfiles
            - github.com/sortie-hpc/sortie/internal/transport/codec
        api:
          files: ["**/internal/api/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/task$
        protocol:
          files: ["**/internal/protocol/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/core/placement
        site:
          files: ["**/internal/site/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/site
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport/wire
            - github.com/sortie-hpc/sortie/internal/provider$
            - github.com/sortie-hpc/sortie/internal/provider/registry
        core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/core
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/task/template
            - github.com/sortie-hpc/sortie/internal/site$
            - github.com/sortie-hpc/sortie/internal/transport/codec
        explain:
          files: ["**/internal/explain/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/explain
            - github.com/sortie-hpc/sortie/internal/task/template
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/core/cause
            - github.com/sortie-hpc/sortie/internal/core/placement
        store:
          files: ["**/internal/store/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/store
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/core
            - github.com/sortie-hpc/sortie/internal/explain
            - github.com/sortie-hpc/sortie/internal/provider$
        provider:
          files: ["**/internal/provider/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/provider
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/version
            - github.com/sortie-hpc/sortie/internal/site
            - github.com/sortie-hpc/sortie/internal/core
            - github.com/sortie-hpc/sortie/internal/explain
            - github.com/sortie-hpc/sortie/internal/store/clusterdir
            - github.com/sortie-hpc/sortie/internal/store/journal
        server:
          files: ["**/internal/server/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/server
            - github.com/sortie-hpc/sortie/internal/creates
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/version
            - github.com/sortie-hpc/sortie/internal/site$
            - github.com/sortie-hpc/sortie/internal/core
            - github.com/sortie-hpc/sortie/internal/explain
            - github.com/sortie-hpc/sortie/internal/store
            - github.com/sortie-hpc/sortie/internal/provider$
            - github.com/sortie-hpc/sortie/internal/provider/fleet
            - github.com/sortie-hpc/sortie/internal/provider/local
        creates:
          files: ["**/internal/creates/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/creates
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/transport/codec
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/provider/allocation
        peer:
          files: ["**/internal/peer/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/peer
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/transport
        worker:
          files: ["**/internal/worker/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/worker
            - github.com/sortie-hpc/sortie/internal/peer
            - github.com/sortie-hpc/sortie/internal/creates
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/version
            - github.com/sortie-hpc/sortie/internal/site$
            - github.com/sortie-hpc/sortie/internal/core/placement
            - github.com/sortie-hpc/sortie/internal/store/blobs
            - github.com/sortie-hpc/sortie/internal/store/clusterdir
            - github.com/sortie-hpc/sortie/internal/provider$
            - github.com/sortie-hpc/sortie/internal/provider/allocation
            - github.com/sortie-hpc/sortie/internal/client$
        client:
          files: ["**/internal/client/**", "!$test"]
          list-mode: lax
          deny: *other-folders
          allow:
            - github.com/sortie-hpc/sortie/internal/client
            - github.com/sortie-hpc/sortie/internal/peer
            - github.com/sortie-hpc/sortie/internal/api
            - github.com/sortie-hpc/sortie/internal/task
            - github.com/sortie-hpc/sortie/internal/system
            - github.com/sortie-hpc/sortie/internal/transport
            - github.com/sortie-hpc/sortie/internal/version
            - github.com/sortie-hpc/sortie/internal/site
            - github.com/sortie-hpc/sortie/internal/store
            - github.com/sortie-hpc/sortie/internal/provider
            - github.com/sortie-hpc/sortie/internal/server$
            - github.com/sortie-hpc/sortie/internal/server/dashboard
        pure:
          files:
            - "**/internal/{api,core,explain,protocol,sim}/**"
            - "**/internal/{creates,site,task,task/shell,task/template,transport/codec}/*.go"
            - "**/internal/server/{commit,health,links,links/underway,reactor,relay}/*.go"
            - "**/internal/worker/{mpi/pmi1,uplink/mailbox}/*.go"
            - "!$test"
          # The longest match wins, so a new package of ours is denied until it is listed as pure.
          list-mode: lax
          allow:
            - github.com/sortie-hpc/sortie/internal/api$
            - github.com/sortie-hpc/sortie/internal/core
            - github.com/sortie-hpc/sortie/internal/explain$
            - github.com/sortie-hpc/sortie/internal/protocol
            - github.com/sortie-hpc/sortie/internal/server/commit$
            - github.com/sortie-hpc/sortie/internal/server/health$
            - github.com/sortie-hpc/sortie/internal/server/links$
            - github.com/sortie-hpc/sortie/internal/server/links/underway$
            - github.com/sortie-hpc/sortie/internal/server/reactor$
            - github.com/sortie-hpc/sortie/internal/server/relay$
            - github.com/sortie-hpc/sortie/internal/site$
            - github.com/sortie-hpc/sortie/internal/system/lazy$
            - github.com/sortie-hpc/sortie/internal/task$
            - github.com/sortie-hpc/sortie/internal/task/shell$
            - github.com/sortie-hpc/sortie/internal/task/template$
            - github.com/sortie-hpc/sortie/internal/transport/codec$
            - github.com/sortie-hpc/sortie/internal/creates$
            - github.com/sortie-hpc/sortie/internal/worker/uplink/mailbox$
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
        schedulers:
          files: ["**/internal/**", "!**/internal/provider/registry/**", "!$test"]
          deny:
            - pkg: github.com/sortie-hpc/sortie/internal/provider/kubernetes
              desc: &ask-the-kind only the registry imports a scheduler; ask its provider.Kind
            - pkg: github.com/sortie-hpc/sortie/internal/provider/pbs
              desc: *ask-the-kind
            - pkg: github.com/sortie-hpc/sortie/internal/provider/slurm
              desc: *ask-the-kind
            - pkg: github.com/sortie-hpc/sortie/internal/provider/ssh
              desc: *ask-the-kind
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
    gocritic:
      disable-all: true
      enabled-checks:
        - initClause # an if header asks, and does no other work
    lll:
      line-length: 120
      tab-width: 4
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
