package step

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/stores"
)

var (
	wide10k     = stores.Concurrent(stores.MaxConcurrent)
	leaseLength = wide10k.Period().Microseconds()
)

// A crowd is a Concurrent limit's counter with its leases' records.
type crowd struct {
	State
	leases map[int64]State
	now    int64
}

func newCrowd() *crowd { return &crowd{leases: map[int64]State{}, now: epoch} }

func (c *crowd) do(verb stores.Verb, tag, cost int64) stores.Result {
	op, lease := stores.Op{Verb: verb, Limit: wide10k, Tag: tag, Cost: cost}, c.leases[tag]
	if c.Lease = nil; c.NeedsLease(&op, MaxListed) {
		c.Lease = &lease
	}
	result := apply(&c.State, Clock{Now: c.now}, op)
	lease.Changed = false
	c.leases[tag] = lease
	return result
}

// rewrite does what the first release does to a counter, apart from its own op.
func (c *crowd) rewrite() {
	c.Hits = slices.DeleteFunc(c.Hits, func(hit Hit) bool { return hit.At <= c.now-leaseLength })
	c.Used, c.At = int64(len(c.Hits)), c.now
}

func TestSlotsLapseALittleLateAndNeverEarly(t *testing.T) {
	for seed := range uint64(6) {
		random, c, spills := rand.New(rand.NewPCG(seed, 0)), newCrowd(), 0
		tags := 100 + 200*int64(seed)
		held := make([]Hit, tags) // by tag, and then the leases that lapsed and were taken again
		for round := range 6000 {
			c.now += random.Int64N(leaseLength / 500)
			tag, cost := random.Int64N(tags), 1+random.Int64N(3)
			switch {
			case seed%2 == 1 && round%2500 == 2499:
				c.rewrite()
			case random.IntN(3) == 0:
				c.do(stores.Refund, tag, cost)
				if held[tag].At > c.now-leaseLength {
					held[tag] = Hit{}
				}
			case held[tag] == Hit{}:
				require.True(t, c.do(stores.Charge, tag, cost).Allowed)
				held[tag] = Hit{c.now, cost}
			default:
				c.do(stores.Debit, tag, cost)
				if lapsed := held[tag]; lapsed.At <= c.now-leaseLength {
					held = append(held, lapsed) // its cell may still count it
				}
				held[tag] = Hit{c.now, cost}
			}
			var least, most int64
			now, length := c.now, leaseLength // the race detector makes reading these in the loop slow
			for _, lease := range held {
				if age := now - lease.At; age < length {
					least, most = least+lease.Value, most+lease.Value
				} else if age < length+length/cellsPerPeriod {
					most += lease.Value
				}
			}
			if used := c.do(stores.Peek, 0, 1).Used; used < least || used > most {
				t.Fatalf("seed %d, round %d: %d slots are used, not %d to %d", seed, round, used, least, most)
			}
			if seed%2 == 0 {
				require.LessOrEqual(t, len(c.Hits), MaxListed+cellsPerPeriod+1, "seed %d", seed)
			}
			if c.cells() > 0 {
				spills++
				require.GreaterOrEqual(t, c.Block.Until, c.Hits[len(c.Hits)-1].At, "the first release is kept out")
			}
		}
		assert.True(t, spills > 0 || seed == 0, "seed %d never spilled", seed)
	}
}

func TestNothingSpillsBesideTheFirstRelease(t *testing.T) {
	c := newCrowd()
	c.do(stores.Charge, 1, 100)
	c.now++
	c.rewrite()
	c.do(stores.Charge, 2, 1000)
	c.now += leaseLength - 1
	c.do(stores.Debit, 2, 1000)
	assert.Zero(t, c.Block, "it isn't refused")
	assert.Len(t, c.Hits, 1000, "it finds every slot")

	c.now++
	c.do(stores.Debit, 2, 1000)
	assert.Len(t, c.Hits, 1, "a period after its last write, a renewal spills")
}

func TestFewSlotsAreStoredAsInTheFirstRelease(t *testing.T) {
	c := newCrowd()
	c.do(stores.Charge, 1, 2)
	c.do(stores.Charge, 2, 1000)
	c.do(stores.Refund, 2, 1000)
	c.Lease = nil
	assert.Equal(t, State{Expires: epoch + leaseLength, Used: 2, At: epoch, Hits: []Hit{{epoch, 1}, {epoch, 1}}, Tag: 1}, c.State)
}
