version: "2"

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gochecknoinits, gocritic, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    depguard:
      rules:
        public-api:
          files: ["**/pkg/**", "!$test"]
          deny:
            - {pkg: github.com/kubectlcp/kubectl-cp/internal, desc: "pkg is public API, and cannot rest on what may change"}
            - {pkg: k8s.io/client-go, desc: "pkg is pure"}
        snapshot:
          files: ["**/pkg/cluster/**", "!$test"]
          allow: [$gostd]
        pure-plan:
          files: ["**/internal/plan/**", "!$test"]
          allow: [$gostd, github.com/kubectlcp/kubectl-cp/pkg]
        wiring:
          files: ["**/internal/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/kubectlcp/kubectl-cp/internal/ui, desc: "only internal/cli draws"}
            - {pkg: github.com/kubectlcp/kubectl-cp/internal/act, desc: "only internal/cli hands the real world to the apply loop"}
        ui:
          files: ["**/internal/ui/**", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: "the UI knows no client"}
            - {pkg: github.com/kubectlcp/kubectl-cp/internal/observe, desc: "the UI knows no client"}
            - {pkg: github.com/kubectlcp/kubectl-cp/internal/apply, desc: "the UI knows no client"}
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
