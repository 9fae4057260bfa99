package challenge_test

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/tests/internal/shared"
)

func TestMain(m *testing.M) { shared.Main(m) }

const rightAnswer = "Kq7-straße"

var quiet = slog.New(slog.DiscardHandler)

func fixedPuzzle(context.Context) (challenge.Puzzle, error) {
	return challenge.Puzzle{Prompt: map[string]string{"image": "picture"}, Answer: rightAnswer}, nil
}

// newIssuer gives a loaded machine's server time to answer.
func newIssuer(store stores.Store) *challenge.Issuer {
	return challenge.MustNew(challenge.Options{
		Puzzle: fixedPuzzle, Store: store, StoreTimeout: time.Minute, Budget: challenge.Budget{PerClient: 100},
	})
}

func from(client string) core.Scope {
	return core.Scope{Action: "login", Subject: "demo", Client: netip.MustParseAddr(client)}
}

var usual = from("203.0.113.9")

func issue(t *testing.T, issuer *challenge.Issuer, scope core.Scope) (token string) {
	t.Helper()
	issued, err := issuer.Issue(t.Context(), scope)
	require.NoError(t, err)
	require.NotEmpty(t, issued["token"])
	return issued["token"]
}

func passes(t *testing.T, issuer *challenge.Issuer, scope core.Scope, token, answer string) bool {
	t.Helper()
	passed, err := issuer.Check(t.Context(), scope, token, answer)
	require.NoError(t, err)
	return passed
}

// race makes 30 attempts at once, and counts those that pass.
func race(attempt func(i int) bool) int {
	var passed atomic.Int32
	var all sync.WaitGroup
	for i := range 30 {
		all.Go(func() {
			if attempt(i) {
				passed.Add(1)
			}
		})
	}
	all.Wait()
	return int(passed.Load())
}

// A spy is a store that notes the tokens that pass through it.
type spy struct {
	stores.Store
	puts, takes []stores.Op
}

func (s *spy) Apply(ctx context.Context, ops []stores.Op) error {
	switch ops[0].Verb {
	case stores.Put:
		s.puts = append(s.puts, ops[0])
	case stores.Take:
		s.takes = append(s.takes, ops[0])
	}
	return s.Store.Apply(ctx, ops)
}
