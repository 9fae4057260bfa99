package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/throttle/throttle/internal/step"
	"github.com/throttle/throttle/stores/internal/queue"
)

// readReply splits the reply, which for one counter is a single string.
func (sc *script) readReply() {
	switch reply := sc.Val().(type) {
	case string:
		end := max(len(reply)-numberSize, 0)
		sc.reply = []string{reply[:end], reply[end:]}
	case []any:
		sc.reply = make([]string, len(reply))
		for i, part := range reply {
			sc.reply[i], _ = part.(string) // or nil, for a key that is missing
		}
	default:
		sc.reply = nil
	}
}

// settle gives each of the script's requests its results or its error.
func (sc *script) settle() {
	err := sc.readResults()
	if err != nil {
		err = queue.Explain(err, sc.ops.sent.Load() && !wroteNothing(err))
	}
	for _, r := range sc.requests {
		r.Err = err
	}
}

// readResults repeats the script's steps on the values that it started from.
func (sc *script) readResults() error {
	if err := sc.Err(); err != nil {
		return err
	}
	reply := sc.reply
	keys := sc.args[firstKey-1].(int)
	if asksAgain(sc) || len(reply) != keys+1 || len(reply[keys]) != numberSize {
		return fmt.Errorf("the script's reply isn't %d values and a time", keys)
	}
	clock := step.Clock{Now: numberAt(reply[keys], 0)}

	hits := 0
	for _, value := range reply[:keys] {
		hits += max(len(value)-headSize, 0)/hitSize + 1
	}
	counters := make([]step.State, keys)
	room := make([]step.Hit, hits)
	for i := range counters {
		counters[i], room = decode(reply[i], room)
	}
	indexes := sc.keys
	states := make([]step.State, 0, 4)
	for _, r := range sc.requests {
		states = states[:0]
		for i, index := range indexes[:len(r.Ops)] {
			states = append(states, counters[index])
			states[i].Lease = r.Leases.Of(i)
		}
		step.Apply(clock, r.Ops, states)
		for i := range states {
			if state := &states[i]; state.Changed {
				state.Changed = false
				counters[indexes[i]] = *state
			}
		}
		indexes = indexes[len(r.Ops):]
	}
	sc.attachWindows(counters, clock.Now)
	return nil
}

func (sc *script) attachWindows(counters []step.State, now int64) {
	windows := step.Windows{Counters: len(counters)}
	indexes := sc.keys
	for _, r := range sc.requests {
		for i, index := range indexes[:len(r.Ops)] {
			windows.Attach(&r.Ops[i], int(index), &counters[index], now)
		}
		indexes = indexes[len(r.Ops):]
	}
}

// refusals are the codes with which Redis turns a script away, or its first write.
var refusals = []string{
	"ASK", "BUSY", "CLUSTERDOWN", "CROSSSLOT", "LOADING", "MASTERDOWN", "MISCONF", "MOVED",
	"NOAUTH", "NOPERM", "NOREPLICAS", "NOSCRIPT", "OOM", "READONLY", "TRYAGAIN", "WRONGPASS",
}

// notLocal is how a replica in a Valkey cluster turns a script's first write away.
const notLocal = "access a non local key"

func wroteNothing(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	text := reply.Error()
	if strings.HasPrefix(text, "ERR Error running script") {
		_, text, _ = strings.Cut(text, " -") // before version 7, a command's own error comes last
	}
	code, _, _ := strings.Cut(text, " ")
	return slices.Contains(refusals, code) || strings.Contains(reply.Error(), notLocal)
}

func unknownScript(sc *script) bool { return sc.failedWith("NOSCRIPT") }

func redirected(sc *script) bool { return sc.failedWith("MOVED ") || sc.failedWith("ASK ") }

func (sc *script) failedWith(prefix string) bool {
	return sc.Err() != nil && redis.HasErrorPrefix(sc.Err(), prefix)
}
