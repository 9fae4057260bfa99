GOLANGCI_LINT := .tools/golangci-lint-v2.15.0
MODULES := . core/otelthrottle tests tests/newest

THROTTLE := github.com/throttle/throttle

# The packages that run again on the newest libraries, which tests/newest/go.mod pins.
TOUCH_LIBRARIES := chithrottle echothrottle/... ginthrottle conformance core/internal/field core/ident \
	core/policy core/prommetrics core/otelthrottle tests/conformance tests/pgstore

# From cold, most of the time goes into compiling. Tests need no debug information,
# no MessagePack in Gin, and no inlining in these large libraries. Given as GOFLAGS,
# the flags also reach the programs that tests build, so those compile nothing anew.
LARGE := github.com/redis github.com/jackc github.com/quic-go github.com/go-playground github.com/goccy \
	github.com/bytedance github.com/twitchyliquid64 github.com/chromedp go.mongodb.org google.golang.org golang.org/x/net
LEAN := -ldflags=-w -tags=nomsgpack -gcflags=all=-dwarf=false $(LARGE:%='-gcflags=%/...=-dwarf=false -l')
# Most tests wait for servers, so more run at once than there are cores. make lint runs vet.
TEST := test -vet=off -p 3 -parallel 8
PARTS := test-oldest test-newest test-codecs test-allocations

.PHONY: test $(PARTS) while-waiting lint bench soak servers linter

$(PARTS): export GOFLAGS := $(shell go env GOFLAGS) $(LEAN)
$(PARTS): export THROTTLE_REQUIRE_SERVERS := 1
$(PARTS): export GORACE := atexit_sleep_ms=0

# Everything, on real servers. Libraries are built twice: the oldest with the race
# detector, and the newest without it.
test: servers
	$(MAKE) -j2 test-oldest while-waiting
	$(MAKE) test-newest

test-oldest: export GOFLAGS += -race
test-oldest:
	go build ./... # once, or the tests that build programs would each do it
	for module in . tests core/otelthrottle; do go -C $$module $(TEST) ./... || exit; done

test-newest:
	go -C tests/newest $(TEST) $(addprefix $(THROTTLE)/,$(TOUCH_LIBRARIES))
	go -C tests/newest $(TEST) -race ./gintimeout
	go -C tests/newest $(TEST) ./bench

# What depends on no clock can take the time that the other tests spend waiting.
while-waiting:
	nice -n 19 $(MAKE) test-allocations test-codecs

# The race detector changes what is allocated, so these can't run in test-oldest.
test-allocations:
	go -C tests/newest $(TEST) -run '^TestAllocations' \
		$$(grep -rl --include='*_test.go' '^func TestAllocations' . | xargs -n1 dirname | sort -u | sed 's|^\.|$(THROTTLE)|')

# Gin's other JSON codecs.
test-codecs:
	for codec in go_json sonic jsoniter; do \
		go -C tests/newest $(TEST) -tags=nomsgpack,$$codec -run '^Fuzz' $(THROTTLE)/core/internal/field || exit; \
	done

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
