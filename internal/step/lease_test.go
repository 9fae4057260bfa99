package step

import (
	"math/rand/v2"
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
	leases map[int64]Lease
	now    int64
}

func newCrowd() *crowd { return &crowd{leases: map[int64]Lease{}, now: epoch} }

func (c *crowd) do(verb stores.Verb, tag, cost int64) stores.Result {
	op, lease := stores.Op{Verb: verb, Limit: wide10k, Tag: tag, Cost: cost}, c.leases[tag]
	c.Lease = nil
	if c.NeedsLease(&op) {
		c.Lease = &lease
	}
	result := apply(&c.State, Clock{Now: c.now}, op)
	lease.Changed = false
	c.leases[tag] = lease
	return result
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
			case random.IntN(3) == 0:
				c.do(stores.Refund, tag, cost)
				if held[tag].At > c.now-leaseLength {
					held[tag] = Hit{}
				}
			case held[tag] == Hit{}:
				require.True(t, c.do(stores.Charge, tag, cost).Allowed)
				held[tag] = Hit{At: c.now, Value: cost}
			default:
				c.do(stores.Debit, tag, cost)
				if lapsed := held[tag]; lapsed.At <= c.now-leaseLength {
					held = append(held, lapsed) // its cell may still count it
				}
				held[tag] = Hit{At: c.now, Value: cost}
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
			require.LessOrEqual(t, len(c.Hits), MaxListed+cellsPerPeriod+1, "seed %d", seed)
			if c.cells() > 0 {
				spills++
				require.GreaterOrEqual(t, c.Block.Until, c.Hits[len(c.Hits)-1].At, "the count of cells is stored")
			}
		}
		assert.True(t, spills > 0 || seed == 0, "seed %d never spilled", seed)
	}
}

func TestUnstampedCounterSpillsAtOnceAndGetsItsStamp(t *testing.T) {
	c := newCrowd()
	c.do(stores.Charge, 1, 100)
	c.Remainder = 0 // as 4cfec6a wrote it
	c.now++
	assert.EqualValues(t, 1100, c.do(stores.Charge, 2, 1000).Used)
	assert.Len(t, c.Hits, 101)
	assert.Equal(t, c.now%(1<<27), c.Remainder)
	assert.Equal(t, Block{Until: c.Expires, Forget: c.Expires, Length: 1, Room: realBlock}, c.Block)
}

func TestFewSlotsAreStoredAsInTheFirstRelease(t *testing.T) {
	c := newCrowd()
	c.do(stores.Charge, 1, 2)
	c.do(stores.Charge, 2, 1000)
	c.do(stores.Refund, 2, 1000)
	c.Lease = nil
	slot := Hit{At: epoch, Value: 1}
	assert.Equal(t, State{Expires: epoch + leaseLength, Used: 2, At: epoch, Hits: []Hit{slot, slot}, Tag: 1}, c.State)
}
