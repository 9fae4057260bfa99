package testredis

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

// A Cluster is a Redis Cluster. It goes on serving the slots that it still has
// when it loses a node.
type Cluster struct {
	// Nodes are the three first masters, in the order of their slots.
	Nodes []*Server

	t    testing.TB
	args []string
}

// StartCluster starts a Cluster, with args added to each node's command line.
// It takes two seconds, since a new master waits that long before it serves.
func StartCluster(t testing.TB, args ...string) *Cluster {
	t.Helper()
	const masters = 3
	c := &Cluster{t: t, args: append([]string{"--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", "--repl-ping-replica-period", "1"}, args...)}
	for i := range masters {
		node := Start(t, c.args...)
		claim := []any{"CLUSTER", "ADDSLOTS"}
		for slot := i * clusterSlots / masters; slot < (i+1)*clusterSlots/masters; slot++ {
			claim = append(claim, slot)
		}
		node.Do(claim...)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		c.introduce(node)
		c.Nodes = append(c.Nodes, node)
	}
	for _, node := range c.Nodes {
		node.Await("CLUSTER INFO", "cluster_state:ok", fmt.Sprint("cluster_slots_ok:", clusterSlots))
	}
	return c
}

func (c *Cluster) introduce(node *Server) {
	for _, other := range c.Nodes {
		node.Do("CLUSTER", "MEET", "127.0.0.1", other.port)
	}
}

// AddReplica starts a replica of master and waits until it could take over.
func (c *Cluster) AddReplica(master *Server) *Server {
	c.t.Helper()
	replica, id := Start(c.t, c.args...), master.Do("CLUSTER", "MYID")
	c.introduce(replica)
	replica.Await("CLUSTER REPLICATE "+id, "OK")
	replica.awaitWritesOf(master)
	for _, node := range c.Nodes {
		node.Await("CLUSTER NODES", "slave "+id)
	}
	return replica
}

// Client returns a new client with default options, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	var addrs []string
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return closing(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}
