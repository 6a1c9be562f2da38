version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gochecknoinits
    - gocognit
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    lll:
      line-length: 120
      tab-width: 4
    gocognit:
      min-complexity: 20
    # Imports flow down the layers in docs/architecture.md. Each of the first rules denies a layer those above it.
    depguard:
      rules:
        operation:
          files:
            - "**/internal/operation/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
        observe-preflight-action:
          files:
            - "**/internal/observe/**"
            - "**/internal/preflight/**"
            - "**/internal/action/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
        inspect:
          files:
            - "**/internal/inspect/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/action
        clients:
          files:
            - "**/internal/clients/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/action
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inspect
            - pkg: github.com/kubectlcp/kubectl-cp/internal/plan
        systems:
          files:
            - "**/internal/distro/**"
            - "**/internal/endpoint/**"
            - "**/internal/inventory/**"
            - "**/internal/capi/**"
            - "**/internal/handover/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/action
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inspect
            - pkg: github.com/kubectlcp/kubectl-cp/internal/clients
            - pkg: github.com/kubectlcp/kubectl-cp/internal/plan
        connections:
          files:
            - "**/internal/etcd/**"
            - "**/internal/kube/**"
            - "**/internal/host/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/action
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inspect
            - pkg: github.com/kubectlcp/kubectl-cp/internal/clients
            - pkg: github.com/kubectlcp/kubectl-cp/internal/distro
            - pkg: github.com/kubectlcp/kubectl-cp/internal/endpoint
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inventory
            - pkg: github.com/kubectlcp/kubectl-cp/internal/capi
            - pkg: github.com/kubectlcp/kubectl-cp/internal/handover
            - pkg: github.com/kubectlcp/kubectl-cp/internal/plan
        plumbing:
          files:
            - "**/internal/probe/**"
            - "**/internal/progress/**"
            - "**/internal/retry/**"
            - "**/internal/clock/**"
            - "**/internal/prose/**"
            - "**/internal/yamlfile/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli$
            - pkg: github.com/kubectlcp/kubectl-cp/internal/cli/
            - pkg: github.com/kubectlcp/kubectl-cp/internal/operation
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/action
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inspect
            - pkg: github.com/kubectlcp/kubectl-cp/internal/clients
            - pkg: github.com/kubectlcp/kubectl-cp/internal/distro
            - pkg: github.com/kubectlcp/kubectl-cp/internal/endpoint
            - pkg: github.com/kubectlcp/kubectl-cp/internal/inventory
            - pkg: github.com/kubectlcp/kubectl-cp/internal/capi
            - pkg: github.com/kubectlcp/kubectl-cp/internal/handover
            - pkg: github.com/kubectlcp/kubectl-cp/internal/etcd
            - pkg: github.com/kubectlcp/kubectl-cp/internal/kube
            - pkg: github.com/kubectlcp/kubectl-cp/internal/host
            - pkg: github.com/kubectlcp/kubectl-cp/internal/plan
        action-apart-from-preflight:
          files:
            - "**/internal/action/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/preflight
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
        plan:
          files:
            - "**/internal/plan/**"
            - "!$test"
          allow:
            - $gostd
            - k8s.io/apimachinery/pkg/util/version
            - github.com/kubectlcp/kubectl-cp/pkg
            - github.com/kubectlcp/kubectl-cp/internal/plan
            - github.com/kubectlcp/kubectl-cp/internal/prose
        pkg:
          files:
            - "**/pkg/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal
            - pkg: k8s.io/client-go
        snapshot:
          files:
            - "**/pkg/cluster/**"
            - "!$test"
          allow:
            - $gostd
        only-cli-has-flags:
          files:
            - "**/internal/**"
            - "!**/internal/cli/**"
            - "!$test"
          deny:
            - pkg: github.com/spf13/cobra
            - pkg: github.com/spf13/pflag
        ui-has-no-client:
          files:
            - "**/internal/cli/ui/**"
            - "!$test"
          deny:
            - pkg: k8s.io/client-go
            - pkg: github.com/kubectlcp/kubectl-cp/internal/clients
            - pkg: github.com/kubectlcp/kubectl-cp/internal/observe
        only-tests-use-testutil:
          files:
            - "**/internal/**"
            - "!**/internal/testutil/**"
            - "!$test"
          deny:
            - pkg: github.com/kubectlcp/kubectl-cp/internal/testutil
    forbidigo:
      forbid:
        - {pattern: '^(os\.Exit|log\.Fatal.*)$', msg: "only main exits"}
    misspell:
      ignore-rules: [cancelled, cancelling, labelled, unlabelled]
  exclusions:
    rules:
      - {path: '(main|_test)\.go$', linters: [forbidigo]}

formatters:
  enable: [gofmt]
