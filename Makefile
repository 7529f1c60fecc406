QUICK_MODULES := . cmd/ratelimit
MODULES := $(QUICK_MODULES) $(patsubst %/go.mod,%,$(wildcard contrib/*/go.mod)) internal/checks _examples
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
FUZZTIME ?= 30s
SEEDS ?= 10000

.PHONY: run test test-all lint fuzz bench stress pin

# Pass the demo's flags in ARGS: make run ARGS="-store redis://127.0.0.1:6379"
run:
	go -C _examples build -o ../bin/server ./server
	@exec bin/server $(ARGS)

# This has to take under five minutes on two cores, with nothing compiled yet. That leaves out contrib and
# the manual, whose frameworks take minutes to compile.
test:
	@.ci/test quick $(QUICK_MODULES)

test-all:
	@.ci/test all $(MODULES)

lint: $(LINT)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	@for m in $(MODULES); do \
		(cd $$m && $(CURDIR)/.ci/from-history go mod tidy -diff && go vet ./... && $(LINT) run --config $(CURDIR)/.golangci.yml ./...) || exit 1; \
	done

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

fuzz:
	go test -timeout 0 ./internal/simulation -seeds $(SEEDS)
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzParseLimit ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzParsePolicy ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzKeyText ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzForwardedAddress ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzRecord ./internal/algo
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzApply ./limitsfile
	go -C cmd/ratelimit test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzPlainEntry ./internal/config
	go -C cmd/ratelimit test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzLine ./internal/accesslog
	go -C cmd/ratelimit test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzFormat ./internal/accesslog

bench:
	go -C internal/checks run ./bench $(ARGS)

# ARGS="-run Stress/paused -count 10" chooses cases, and repeats them.
stress:
	go -C internal/checks/stress test -all -timeout 0 $(ARGS)

# An installed adapter or command gets the commit of the library that its go.mod names.
pin:
	@.ci/pin
