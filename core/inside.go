package core

import (
	"github.com/throttle/throttle/core/internal/guard"
	"github.com/throttle/throttle/core/internal/inside"
	"github.com/throttle/throttle/core/internal/key"
	"github.com/throttle/throttle/stores"
)

func init() {
	inside.Core = inside.Access[Limiter, Counter, RuleEvent]{
		Store: func(l *Limiter) *guard.Client { return l.rules.Load().store },
		PlansID: func(l *Limiter) (id stores.ID) {
			set := l.rules.Load()
			// No rule can have this name, so no counter has this ID.
			hasher, space := key.NewSharedHasher(set.Secret), key.NewSpace(set.Name, "\x00plans")
			hasher.Subject(&space, nil).SetID(&id, Limit{})
			return id
		},
		Event: func(e RuleEvent) (key.Bytes, bool) {
			ch := &e.checks.list[e.index]
			return ch.key, ch.override != nil
		},
		Counter: func(c Counter) (Counter, uint64) { return c.withoutText(), c.subject.Hash() },
	}
}
