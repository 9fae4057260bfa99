package route

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// mostKnownRoutes is far more than a router has. It bounds an adapter that gives
// paths for routes.
const mostKnownRoutes = 1 << 16

// A Memo remembers what was worked out for each of a router's routes, whatever the method.
// It is safe for concurrent use. A sync.Map takes several times as long, which shows in each request.
type Memo[V any] struct {
	chains [256]atomic.Pointer[memoEntry[V]]
	size   atomic.Int64
}

type memoEntry[V any] struct {
	path   string
	syntax Syntax
	value  V
	next   *memoEntry[V]
}

var memoSeed = maphash.MakeSeed()

// Get returns the value of e's route, from workOut if it has none yet.
func (m *Memo[V]) Get(e Endpoint, workOut func(Endpoint) V) V {
	chain := &m.chains[maphash.String(memoSeed, e.Path)%uint64(len(m.chains))]
	first := chain.Load()
	for known := first; known != nil; known = known.next {
		if known.path == e.Path && known.syntax == e.Syntax {
			return known.value
		}
	}
	path := strings.Clone(e.Path)
	value := workOut(Endpoint{Path: path, Syntax: e.Syntax})
	// If another request has added to the chain meanwhile, a later one adds this route.
	if m.size.Load() < mostKnownRoutes && chain.CompareAndSwap(first, &memoEntry[V]{path, e.Syntax, value, first}) {
		m.size.Add(1)
	}
	return value
}
