package compat

import (
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
)

func ownHistories() map[string]history {
	return map[string]history{"bar": bar(core.Block{}), "bar on a blocking rule": bar(block)}
}

// bar sends what the release did when it put a remembered refusal back.
func bar(block core.Block) history {
	return func(s *site) {
		t := s.tenant(fixed, block)
		t.spend(3)
		op := stores.Op{Verb: stores.Bar, ID: s.store.(*spy).last.ID, Limit: fixed, Cost: 1, Block: block, For: 90 * minute}
		require.NoError(s, s.store.Apply(s.Context(), []stores.Op{op}))
		require.Equal(s, 90*minute, t.charge(1).RetryAfter)
	}
}
