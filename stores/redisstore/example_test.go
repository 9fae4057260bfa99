package redisstore_test

import (
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores/redisstore"
)

// Every instance that runs this shares one limit for each client address.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	limiter := core.MustNew(core.Config{
		Name:  "api",
		Store: redisstore.New(client, redisstore.Options{Prefix: "myapp"}),
		Rules: []core.Rule{{Limit: core.SlidingWindow(100, time.Minute)}},
	})
	_ = limiter // mount it with ginthrottle, echothrottle or chithrottle
}

// New contacts no server, so an application starts while Redis is down.
func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()

	_, err := core.New(core.Config{
		Name:  "login",
		Store: redisstore.New(client, redisstore.Options{}),
		Rules: []core.Rule{{Limit: core.SlidingWindow(5, 5*time.Minute)}},
	})
	fmt.Println(err)
	// Output: <nil>
}
