// Package testserver starts real servers for tests and benchmarks. Each listens
// on a loopback port of its own, and ends with its test or with the test process.
//
// It imports the clients of both Redis and Memcached. An application's go.sum gets
// whatever the tests of its imports import, so the tests of a package that users
// import take only what they need from the packages below this one.
package testserver

import (
	"github.com/throttle/throttle/internal/testkit/testserver/faultproxy"
	"github.com/throttle/throttle/internal/testkit/testserver/process"
	"github.com/throttle/throttle/internal/testkit/testserver/testmemcached"
	"github.com/throttle/throttle/internal/testkit/testserver/testredis"
)

type (
	// A Command says how to run a program.
	Command = process.Command
	// A Process is a running server.
	Process = process.Process
	// A Proxy puts faults before a server.
	Proxy = faultproxy.Proxy
	// A RedisServer is one Redis process.
	RedisServer = testredis.Server
	// A MemcachedServer is one Memcached process.
	MemcachedServer = testmemcached.Server
)

// These functions are described in their own packages.
var (
	Binary        = process.Binary
	Dir           = process.Dir
	FreePort      = process.FreePort
	Loopback      = process.Loopback
	Start         = process.Start
	NewProxy      = faultproxy.New
	Redis         = testredis.Start
	RedisCluster  = testredis.StartCluster
	RedisRing     = testredis.StartRing
	RedisSentinel = testredis.StartSentinel
	Memcached     = testmemcached.Start

	unavailable = process.Unavailable
)
