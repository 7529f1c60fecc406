QUICK_MODULES := . cmd/ratelimit
OTHER_MODULES := $(patsubst %/go.mod,%,$(wildcard contrib/*/go.mod)) internal/checks _examples
MODULES := $(QUICK_MODULES) $(OTHER_MODULES)
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
FUZZTIME ?= 30s
SEEDS ?= 10000
VERSION := $(shell sed -n 's/^const Number = "\(.*\)"/\1/p' internal/version/version.go)

# The linter, the tests and the programs that tests build share these flags, so each package is compiled once.
# With -trimpath that holds in any directory, such as the module caches of the tests that install this project.
# The largest dependencies take twice as long to compile with optimisations, and the tests do not need those.
UNOPTIMISED := github.com/redis github.com/jackc github.com/chromedp github.com/ugorji github.com/quic-go go.mongodb.org \
	github.com/openai github.com/anthropics
TEST_GOFLAGS := $(shell go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false $(foreach p,$(UNOPTIMISED),'-gcflags=$p/...=-dwarf=false -N -l')
lint test test-rest: export GOFLAGS := $(TEST_GOFLAGS)

# The compiler and the linter are faster if they collect garbage only when memory runs short.
LESS_GC := GOGC=off GOMEMLIMIT=2GiB

.PHONY: run test test-rest test-all lint fuzz bench stress pin release image

# Pass the demo's flags in ARGS: make run ARGS="-store redis://127.0.0.1:6379"
run:
	go -C _examples build -o ../bin/server ./server
	@exec bin/server $(ARGS)

# This has to take under five minutes on two cores, with nothing compiled yet. That leaves out contrib and
# the manual, whose frameworks take minutes to compile.
test:
	@.ci/test quick $(QUICK_MODULES)

# What make test leaves out. The race detector needs everything compiled again, so here it checks only the library's core.
# That compilation starts early, at the lowest priority, since the tests before it spend much of their time waiting.
test-rest:
	@status=0; \
	nice -n 19 go list -e -export -test -deps -race ./... >/dev/null & \
	.ci/test slow $(QUICK_MODULES) || status=1; \
	.ci/test plain $(OTHER_MODULES) || status=1; \
	wait; \
	.ci/test core . || status=1; \
	exit $$status

test-all:
	@.ci/test all $(MODULES)

lint: $(LINT)
	@.ci/pin --check
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	@for m in $(MODULES); do \
		(cd $$m && $(CURDIR)/.ci/from-history go mod tidy -diff && $(LESS_GC) $(LINT) run --config $(CURDIR)/.ci/golangci.yml ./...) || exit 1; \
	done

$(LINT):
	$(LESS_GC) GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

fuzz:
	go test -timeout 0 ./internal/simulation -seeds $(SEEDS)
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzParseLimit ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzParsePolicy ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzKeyText ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzForwardedAddress ./internal/apitest
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzRecord ./internal/algo
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzValues ./internal/form
	go test -run '^$$' -fuzztime $(FUZZTIME) -fuzz FuzzReply ./internal/tokens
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

# These two publish nothing. The first needs GoReleaser, and leaves archives, packages and checksums in bin/dist.
release:
	VERSION=$(VERSION) goreleaser release --snapshot --clean --config cmd/ratelimit/deploy/goreleaser.yaml

image:
	docker build -f cmd/ratelimit/deploy/Dockerfile -t ratelimit:$(VERSION) .
