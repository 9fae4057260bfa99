package leases

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores"
)

func renewal(tag int64) []stores.Op {
	return []stores.Op{{Verb: stores.Debit, Limit: stores.Concurrent(200), Cost: 1, Tag: tag}}
}

func spill(table *Table, tag int64) {
	records := table.Take(renewal(tag))
	*records.Of(0) = step.Lease{Share: 7, Changed: true}
	table.PutBack(renewal(tag), records)
}

func TestRecordIsOutWithOneRequestAtATime(t *testing.T) {
	table := NewTable()
	spill(table, 1)
	assert.Equal(t, &step.Lease{Share: 7}, table.Take(renewal(1)).Of(0))
	assert.Equal(t, &step.Lease{}, table.Take(renewal(1)).Of(0))
}

func TestRecordsExpireAfterALeasesLength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := NewTable()
		spill(table, 1)
		spill(table, 2)
		time.Sleep(leaseLength - time.Nanosecond)
		unsent := table.Take(renewal(1))
		assert.NotZero(t, *unsent.Of(0))
		table.PutBack(renewal(1), unsent)

		time.Sleep(time.Nanosecond)
		assert.Zero(t, *table.Take(renewal(1)).Of(0), "a renewal that wasn't sent adds no time")
		spill(table, 3)
		assert.Len(t, table.records, 1, "a record that nobody asks for is dropped too")
	})
}
