# Every build and every checkout shares one Go cache, so all of them use the same settings.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)

BIN   ?= bin
VERBS := health scale rollout drain etcd lb upgrade
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kubectl-cp/tools
LINT  := $(TOOLS)/golangci-lint
SETUP := lint unit lab e2e
RUN   ?= .
SEEDS ?= 1000000
FUZZTIME ?= 1m

# The parts of make soak, by how their tests' names begin. The last takes every test that no other does.
PARTS := health scale etcd endpoints capi rollout maintenance upgrade restore rest
TESTS_health      := Agreement|Serving|Incident|NoFalseAlarm|Faults
TESTS_scale       := Kubeadm|FailuresInMidOperation
TESTS_etcd        := ExternalEtcd
TESTS_endpoints   := Kubespray|KubeKey|Keepalived
TESTS_capi        := ClusterAPI|Install
TESTS_rollout     := KilledReplacement|RolloutKinds
TESTS_maintenance := Maintenance
TESTS_upgrade     := Upgrade
TESTS_restore     := Restore
$(foreach part,$(PARTS),$(eval SOAK_$(part) := -run '^Test($(TESTS_$(part)))'))
SOAK_rest := -skip '^Test($(subst $() ,|,$(strip $(foreach part,$(PARTS),$(TESTS_$(part))))))'

PREFIX   ?= $(HOME)/.local
DIST     ?= dist
IMAGE    ?= localhost/kubectl-cp:dev
BASE_URL ?= https://example.invalid/kubectl-cp
RELEASE  := go -C tools/release run . -out $(abspath $(DIST))

.PHONY: build install uninstall dist image setup $(SETUP:%=setup-%) demo test lint unit e2e bench docs pictures clean
.PHONY: unit-product unit-test-module soak soak-sim soak-sim-upgrades soak-gates soak-fuzz $(PARTS:%=soak-%)

# No file is named kubectl-cp: kubectl could never reach it, and `kubectl plugin list` would fail.
build:
	go build -o $(BIN)/clusterctl-cp ./cmd/kubectl-cp
	@for verb in $(VERBS); do ln -sf clusterctl-cp $(BIN)/kubectl-cp_$$verb; ln -sf clusterctl-cp $(BIN)/kubectl_complete-cp_$$verb; done

install: build
	$(BIN)/clusterctl-cp install --dir $(DESTDIR)$(PREFIX)/bin

uninstall: build
	$(BIN)/clusterctl-cp install --dir $(DESTDIR)$(PREFIX)/bin --undo

dist: PLATFORMS ?= $(foreach os,linux darwin windows,$(os)/amd64 $(os)/arm64)
dist:
	$(RELEASE) -platforms '$(PLATFORMS)' -base-url '$(BASE_URL)'

image: PLATFORMS ?= linux/amd64 linux/arm64
image:
	$(RELEASE) -platforms '$(PLATFORMS)' -image '$(IMAGE)'

# Tests install nothing. tools/setup/packages.txt lists what these targets do.
setup:
	@tools/setup/setup.sh $(SETUP)

$(SETUP:%=setup-%): setup-%:
	@tools/setup/setup.sh $*

demo: build setup-lab
	go -C test run ./demo $(abspath $(BIN))

# The test module takes longest and mostly waits for its servers, so the others run beside it.
test: setup
	$(MAKE) --no-print-directory -j2 unit-test-module lint unit-product
	$(MAKE) --no-print-directory e2e

lint: setup-lint
	go -C tools/lint build -o $(LINT) github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	go vet ./...
	go -C test vet -tags e2e,soak ./...
	$(LINT) run ./...
	cd test && $(LINT) run --build-tags e2e,soak ./...
	cd tools/release && go vet . && $(LINT) run .
	tools/lint/scripts.sh

unit: unit-product unit-test-module

unit-product: setup-unit
	go test ./...

unit-test-module: setup-unit
	go -C test test ./...

soak: soak-sim soak-sim-upgrades soak-gates soak-fuzz $(PARTS:%=soak-%)

soak-sim:
	go -C test test -count=1 -timeout 0 -v -run '^TestSeeds' ./sim -seeds $(SEEDS)

soak-sim-upgrades:
	go -C test test -count=1 -timeout 0 -v -run '^Test(Upgrade|Worker)Seeds' ./sim -seeds $(SEEDS)

soak-gates:
	go -C test test -tags soak -count=1 -timeout 0 -v -run TakingOutAGate ./sim

soak-fuzz:
	tools/fuzz.sh $(FUZZTIME)

$(PARTS:%=soak-%): soak-%: setup-e2e setup-lab
	LAB_SOAK=1 go -C test test -tags e2e -count=1 -p 1 -timeout 0 -v $(SOAK_$*) ./e2e ./distributions ./balancer

# One package at a time: the lab needs the whole machine.
e2e: setup-e2e setup-lab
	go -C test test -tags e2e -count=1 -p 1 -timeout 3h -v -run '$(RUN)' ./e2e ./distributions
	go -C test test -tags e2e -count=1 -parallel 4 -timeout 1h -v -run '$(RUN)' ./balancer

# The benchmarks that have finished are written to docs/performance.md, even if another fails.
# Without -v, go test cuts a benchmark's log after ten lines, and with it the cause of a failed write.
bench: SHELL := bash
bench: setup-e2e setup-lab
	set -o pipefail; go -C test test -tags e2e -count=1 -timeout 0 -v -run '^$$' -bench '$(RUN)' -benchtime 1x ./e2e | \
		go -C test run ./figures

# The command reference, and the listing of what scripts may rest on.
docs:
	UPDATE=1 go test -count=1 ./internal/cli -run 'Reference|OnlyGrow'

pictures:
	LAB_PICTURES=$(abspath docs/pictures) $(MAKE) e2e RUN=Pictures

clean:
	rm -rf $(BIN) $(DIST)
