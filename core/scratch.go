package core

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/core/internal/reply"
	"github.com/throttle/throttle/stores"
)

// A scratch is the memory for one decision. It is pooled, so that a decision
// allocates nothing.
type scratch struct {
	limiter  *Limiter
	resolver resolver
	checks   checks
	verdict  verdict
	reply    reply.Writer
}

func (l *Limiter) newScratch() any {
	s := &scratch{limiter: l}
	s.resolver.keys = key.NewReader()
	if set := l.rules.Load(); set.store.Shared() {
		s.resolver.hasher = key.NewSharedHasher(set.Secret)
	}
	return s
}

func (l *Limiter) borrowScratch() *scratch { return l.scratches.Get().(*scratch) }

func (l *Limiter) returnScratch(s *scratch) { l.scratches.Put(s) }

// begin forgets the last request, or what was worked out for this one before.
func (s *scratch) begin(set *ruleSet) {
	s.resolver.reset(set)
	s.checks.reset(set)
}

// A tag is the stores.Op.Tag of a decision. Tags are drawn in runs, so that
// decisions don't contend for one number.
type tag int64

const tagsInRun = 64

// lastRun counts from a random start, so that instances' leases differ.
var lastRun = func() *atomic.Int64 {
	var run atomic.Int64
	run.Store(rand.Int64N(stores.MaxCount))
	return &run
}()

func (t *tag) next() {
	if *t%tagsInRun == 0 {
		*t = tag((1 + lastRun.Add(1)%(stores.MaxCount/tagsInRun)) * tagsInRun)
	}
	*t--
}
