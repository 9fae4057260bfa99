package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/throttle/throttle/internal/deadline"
	"github.com/throttle/throttle/stores/internal/queue"
)

var errUndiscovered = errors.New("the cluster's slots aren't known yet")

// ended makes go-redis answer from the slots that it has, and never fetch them.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A cluster finds the master of a key, also while the client's slots are stale.
type cluster struct {
	client    *redis.ClusterClient
	discovery singleflight.Group
	// waiting counts the callers of discover.
	waiting deadline.Crowd
	tried   atomic.Bool
	// successors maps a failed master to the replica that has taken over.
	successors sync.Map
	// inquiries ask a master's replicas, and go by its address.
	inquiries singleflight.Group
}

func (c *cluster) locate(key string) (*redis.Client, error) {
	master, err := c.client.MasterForKey(ended, key)
	if errors.Is(err, context.Canceled) {
		return nil, errUndiscovered
	}
	if successor, ok := c.successors.Load(master); ok {
		return successor.(*redis.Client), nil
	}
	return master, err
}

// discover fetches the slots, once for all the callers that wait for them.
func (c *cluster) discover(ctx context.Context, timeout time.Duration) error {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	outcome := c.discovery.DoChan(timeout.String(), func() (any, error) {
		limit := timeout
		if !c.tried.Swap(true) {
			limit = max(timeout, deadline.FirstConnection*timeout) // the product may overflow
		}
		err := deadline.RunFor(context.Background(), &c.waiting, limit, func(ctx context.Context) error {
			_, err := c.client.MasterForKey(ctx, "any")
			return err
		})
		if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return nil, nil
		}
		c.client.ReloadState(ended) // goes on past a silent node, in its own time
		return nil, unroutable(fmt.Errorf("%w: %w", errUndiscovered, queue.Explain(err, false)))
	})
	select {
	case result := <-outcome:
		return result.Err
	case <-ctx.Done():
		return queue.NotSent(ctx.Err())
	}
}

// failed has the client reload its slots. That alone can take a long time, since
// it may ask the frozen node first and wait out its own read timeout, again and
// again. So the node's replicas are also asked whether one has taken over.
func (c *cluster) failed(node *redis.Client, key string, timeout time.Duration) {
	c.doubt(node)
	c.client.ReloadState(ended)
	master, err := c.client.MasterForKey(ended, key)
	if err != nil {
		return
	}
	c.inquiries.DoChan(master.Options().Addr, func() (any, error) {
		const picks = 4 // the client names one replica at a time
		for range picks {
			replica, err := c.client.SlaveForKey(ended, key)
			if err == nil && replica != master && replica != node && isMaster(replica, timeout) {
				c.successors.Store(master, replica)
				break
			}
		}
		return nil, nil
	})
}

// reload fetches the slots and waits for them, which the client does only on this path.
func (c *cluster) reload(ctx context.Context) {
	_ = c.client.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
}

// isMaster asks with HELLO, which no ACL forbids.
func isMaster(node *redis.Client, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	return node.WithTimeout(timeout).Process(ctx, hello) == nil && hello.Val()["role"] == "master"
}

// doubt stops taking node for any other's successor.
func (c *cluster) doubt(node *redis.Client) {
	for master, successor := range c.successors.Range {
		if successor == node {
			c.successors.Delete(master)
		}
	}
}
