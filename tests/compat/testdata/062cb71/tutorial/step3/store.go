package main

import (
	"context"
	"errors"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/redisstore"
)

func openStore() stores.Store {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	return redisstore.New(client, redisstore.Options{Prefix: "notes"})
}

func checkStore(limiter *core.Limiter) {
	if _, err := limiter.Check(context.Background()); errors.Is(err, stores.ErrMisconfigured) {
		log.Fatal(err) // such as a wrong password; the error says what to fix
	} else if err != nil {
		log.Print("starting without Redis: ", err)
	}
}
