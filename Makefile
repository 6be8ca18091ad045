# Everything here needs only Go and make; "make compat" also needs git.

GOLANGCI_LINT_VERSION := 2.15.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5

PKG ?= ./...
FUZZTIME ?= 30s

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/eventkit/tools
APIDIFF := $(TOOLS)/$(APIDIFF_VERSION)/apidiff
GOLANGCI_LINT := $(TOOLS)/$(GOLANGCI_LINT_VERSION)/golangci-lint
ifeq ($(shell golangci-lint version --short 2>/dev/null),$(GOLANGCI_LINT_VERSION))
GOLANGCI_LINT := $(shell command -v golangci-lint 2>/dev/null)
endif

.PHONY: help demo test lint fuzz compat compat-test chaos catalog bench growth

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1|/p' Makefile | while IFS='|' read -r name text; do printf '  make %-12s %s\n' "$$name" "$$text"; done

demo: ## Take events through a rollback, a duplicate, a dead letter and its replay
	@echo "Building the demo. The first time takes a minute or two."
	@go run ./internal/demo

test: ## Run the tests on real Postgres and Kafka (PKG=./outbox ARGS='-run Relay')
	@go run ./internal/cmd/testrun $(PKG) $(ARGS)

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet $(PKG)
	$(GOLANGCI_LINT) run --allow-serial-runners $(PKG)

catalog: ## Regenerate the catalog pages and contracts; refuses a breaking change
	@go run ./cmd/eventctl catalog update

fuzz: ## Run every fuzz target in turn (FUZZTIME=30s each)
	@sh scripts/fuzz.sh $(FUZZTIME) $(PKG)

compat: $(APIDIFF) ## Fail if the public API breaks that of a commit (BASE=v1.0.0)
	@sh scripts/compat.sh $(APIDIFF) $(BASE)

compat-test: $(APIDIFF) ## Show that "make compat" fails when it should
	@sh scripts/compat_test.sh $(APIDIFF)

chaos: ## Check the promise under faults, on three brokers (ARGS='-short -seed 7')
	@go run ./internal/cmd/chaos $(ARGS)

bench: ## Measure against the peers, and update docs/performance.md (ARGS='-help')
	@go run ./internal/bench $(ARGS)

growth: ## Measure at ten times the usual size, and update docs/performance.md
	@go run ./internal/bench -suite growth $(ARGS)

$(TOOLS)/%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*

$(TOOLS)/%/apidiff:
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$*
