# Everything here needs only Go and make; "make compat" also needs git.

GOLANGCI_LINT_VERSION := 2.15.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5

PKG ?= ./... ./dev/...
ROOT_PKG = $(filter-out ./dev/%,$(PKG))
DEV_PKG = $(patsubst ./dev/%,./%,$(filter ./dev/%,$(PKG)))

# $(call each,COMMAND) runs COMMAND in each module, on its share of PKG.
define each
$(if $(ROOT_PKG),$(1) $(ROOT_PKG))
$(if $(DEV_PKG),cd dev && $(1) $(DEV_PKG))
endef

FUZZTIME ?= 1m
# The released commit, whose API and stored data every later one keeps.
BASE ?= 910c385

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/eventkit/tools
APIDIFF := $(TOOLS)/$(APIDIFF_VERSION)/apidiff
GOLANGCI_LINT := $(TOOLS)/$(GOLANGCI_LINT_VERSION)/golangci-lint
ifeq ($(shell golangci-lint version --short 2>/dev/null),$(GOLANGCI_LINT_VERSION))
GOLANGCI_LINT := $(shell command -v golangci-lint 2>/dev/null)
endif

.PHONY: help demo example test lint fuzz compat compat-test chaos catalog bench growth endurance

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1|/p' Makefile | while IFS='|' read -r name text; do printf '  make %-12s %s\n' "$$name" "$$text"; done

demo: ## Take events through a rollback, a duplicate, a dead letter, an outage, a schedule and a restore
	@echo "Building the demo. The first time takes a minute or two."
	@go -C dev run ./demo

example: ## Run an example on servers of its own (NAME=quickstart, kazmaps or archive)
	@go -C dev run ./example $(NAME) $(ARGS)

test: ## Run the tests on real Postgres and Kafka (PKG=./outbox ARGS='-run Relay')
	@go -C dev run ./testrun -root '$(ROOT_PKG)' -dev '$(DEV_PKG)' -- $(ARGS)

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	$(call each,go vet)
	$(call each,$(GOLANGCI_LINT) run --allow-serial-runners)

catalog: ## Regenerate the catalog pages and contracts; refuses a breaking change
	@go run ./cmd/eventctl catalog update

fuzz: ## Run every fuzz target in turn (FUZZTIME=1m each)
	@sh scripts/fuzz.sh $(FUZZTIME) '$(ROOT_PKG)' '$(DEV_PKG)'

compat: $(APIDIFF) ## Fail if the public API breaks that of a commit (BASE=, default the release)
	@sh scripts/compat.sh $(APIDIFF) $(BASE)

compat-test: $(APIDIFF) ## Show that "make compat" fails when it should
	@sh scripts/compat_test.sh $(APIDIFF)

chaos: ## Check the promise under faults, on three brokers (ARGS='-short -seed 7')
	@go -C dev run ./chaos/run $(ARGS)

bench: ## Measure against the peers, and update docs/performance.md (ARGS='-help')
	@go -C dev run ./bench $(ARGS)

growth: ## Measure at ten times the usual size, and update docs/performance.md
	@go -C dev run ./bench -suite growth $(ARGS)

endurance: ## Run a steady load for 15 minutes, beside a snapshot, and update docs/performance.md (ARGS='-length 1m')
	@go -C dev run ./bench -suite endurance $(ARGS)

$(TOOLS)/%/golangci-lint:
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*

$(TOOLS)/%/apidiff:
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$*
