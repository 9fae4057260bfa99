GOLANGCI_LINT := .tools/golangci-lint-v2.15.0
MODULES := . core/otelthrottle tests tests/newest

THROTTLE := github.com/throttle/throttle

# These packages' tests are arithmetic on one goroutine, which the race detector
# only makes ten times slower.
SEQUENTIAL := core/ident core/ident/phone internal/step stores
# These run again on the newest libraries, which tests/newest/go.mod pins.
TOUCH_LIBRARIES := tests/stores tests/frameworks tests/newest/bench chithrottle echothrottle/... ginthrottle \
	core/ident core/policy core/prommetrics core/otelthrottle
# These count allocations, which the race detector would change. So do some of TOUCH_LIBRARIES.
COUNT_ALLOCATIONS := core core/admin stores/memstore

# From cold, most of the time goes into compiling. Tests need no debug information,
# no MessagePack in Gin, and no inlining in these large libraries. Given as GOFLAGS,
# the flags also reach the programs that tests build, so those compile nothing anew.
LARGE := github.com/redis github.com/jackc github.com/quic-go github.com/go-playground github.com/goccy \
	github.com/bytedance github.com/twitchyliquid64 github.com/chromedp go.mongodb.org google.golang.org golang.org/x/net
LEAN := -ldflags=-w -tags=nomsgpack -gcflags=all=-dwarf=false $(LARGE:%='-gcflags=%/...=-dwarf=false -l')
# Many tests wait for servers, so more run at once than there are cores. make lint runs vet.
TEST := test -count=1 -vet=off -p 2 -parallel 16
RACE_PARTS := test-library test-servers
PARTS := $(RACE_PARTS) test-newest

.PHONY: test $(PARTS) lint bench soak servers linter

$(PARTS): export GOFLAGS := $(shell go env GOFLAGS) $(LEAN)
$(PARTS): export THROTTLE_REQUIRE_SERVERS := 1
$(PARTS): export GORACE := atexit_sleep_ms=0
$(RACE_PARTS): export GOFLAGS += -race

# Everything, on real servers. Libraries are built twice: the oldest with the race
# detector, and the newest without it.
test: servers
	$(MAKE) -j $(PARTS)

test-library:
	go $(TEST) $$(go list ./... | grep -vxF $(SEQUENTIAL:%=-e $(THROTTLE)/%))
	go -C core/otelthrottle $(TEST) ./...

test-servers:
	go -C tests $(TEST) ./...

test-newest:
	go $(TEST) $(SEQUENTIAL:%=./%)
	go -C tests/newest $(TEST) -skip GoSum $(TOUCH_LIBRARIES:%=$(THROTTLE)/%)
	go -C tests/newest $(TEST) -run '^TestAllocations' $(COUNT_ALLOCATIONS:%=$(THROTTLE)/%)
	for codec in go_json sonic jsoniter; do \
		go -C tests/newest $(TEST) -tags=nomsgpack,$$codec -run '^Fuzz' $(THROTTLE)/tests/frameworks || exit; \
	done
	go -C tests/newest $(TEST) -race ./gintimeout

lint: linter
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	for module in $(MODULES); do \
		(cd $$module && go build ./... && go vet ./... && "$(CURDIR)/$(GOLANGCI_LINT)" run --config "$(CURDIR)/.golangci.yml" ./...) || exit; \
	done

# Compares throttle with other limiters, prints one table and draws the chart.
bench:
	scripts/install-servers redis-server postgres memcached wrk
	go -C tests/newest test ./bench -run '^$$' -bench Compare -benchtime 1x -timeout 30m -chart ../../../docs/images/benchmark.svg

soak:
	scripts/install-servers redis-server
	go -C tests/newest test ./bench -run '^$$' -bench Soak -benchtime 1x -timeout 30m

servers:
	scripts/install-servers redis-server postgres pgbouncer memcached nginx haproxy promtool chromium curl

linter: $(GOLANGCI_LINT)

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/.tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	mv .tools/golangci-lint $@
