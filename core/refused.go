package core

import (
	"hash/maphash"
	"net/netip"
	"sync/atomic"
)

// refusedClients remembers roughly whom a rule by address has refused, so that their
// next bodies needn't be read. A client that another pushes out gets one more read.
type refusedClients [1024]atomic.Uint64

var refusedSeed = maphash.MakeSeed()

func (rc *refusedClients) slot(client netip.Addr) (slot *atomic.Uint64, mark uint64) {
	if client.Is6() {
		client = netip.PrefixFrom(client, 64).Masked().Addr()
	}
	mark = maphash.Comparable(refusedSeed, client.As16()) | 1<<63
	return &rc[mark%uint64(len(rc))], mark
}

func (rc *refusedClients) add(client netip.Addr) {
	slot, mark := rc.slot(client)
	slot.Store(mark)
}

func (rc *refusedClients) has(client netip.Addr) bool {
	slot, mark := rc.slot(client)
	return slot.Load() == mark
}

func (rc *refusedClients) remove(client netip.Addr) {
	slot, mark := rc.slot(client)
	slot.CompareAndSwap(mark, 0)
}

// refusesAddress reports whether a rule that needs only the address has refused the request.
func refusesAddress(cs *checks, v *verdict) bool {
	for i := range cs.list {
		if v.refuses(i) && cs.list[i].rule.needsOnlyAddress() {
			return true
		}
	}
	return false
}
