package memcachestore

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throttle/throttle/stores/kvstore"
)

// A closed connection holds its port for a minute, so those that the client won't
// keep are rationed: connectBurst at once, and then one every connectEvery.
const (
	connectBurst = 32
	connectEvery = 5 * time.Millisecond
)

// fullFor is how long a server that has turned a connection away is asked for no more.
const fullFor = time.Second

// A pool keeps connections to one server open by keeping them busy.
//
// The client can't pipeline, so each call takes a connection for a round trip,
// and it closes all but a few (2 by default) the moment that they are unused. That
// setting is the application's, and changing it would be a data race. So calls wait
// here for a worker, which goes from one to the next without blocking, and so takes
// back the connection that it has just released. A worker with nothing to do ends.
// So does one whose connection the server turns away, and it leaves its call to the others.
type pool struct {
	kept, most int // the connections that the client keeps, and those that may be in use

	mu      sync.Mutex
	workers int
	passing int // calls of doNow that are out
	waiting []*job
	// rationed is the time up to which the ration has been used.
	rationed time.Time
	timerSet bool
	// answers counts the calls that have left a working connection behind.
	answers int
	// room replaces most until fullUntil.
	room      int
	fullUntil time.Time
}

type job struct {
	call  func(proven bool) error
	begun atomic.Bool
	done  chan error
}

// do has a worker make the call. The wait for one isn't held against the server.
// The call is told whether the server has just answered its worker.
func (p *pool) do(ctx context.Context, call func(proven bool) error) error {
	j := &job{done: make(chan error, 1), call: func(proven bool) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return call(proven)
	}}
	kvstore.WatchPool(ctx, func() bool { return !j.begun.Load() })
	p.mu.Lock()
	p.waiting = append(p.waiting, j)
	p.grow()
	p.mu.Unlock()
	return <-j.done
}

// doNow is for the few calls that many others wait for. They go past the line,
// unless the server is full.
func (p *pool) doNow(ctx context.Context, call func(proven bool) error) error {
	p.mu.Lock()
	if time.Now().Before(p.fullUntil) {
		p.mu.Unlock()
		return p.do(ctx, call)
	}
	p.passing++
	p.mu.Unlock()

	err := call(false)
	p.mu.Lock()
	p.passing--
	if err == nil {
		p.answers++
	}
	p.mu.Unlock()
	if wasTurnedAway(err) {
		return p.do(ctx, call)
	}
	return err
}

func (p *pool) work(j *job, answersAtStart int) {
	for proven := false; j != nil; {
		j.begun.Store(true)
		err := j.call(proven)
		p.mu.Lock()
		if wasTurnedAway(err) && (p.workers+p.passing > 1 || p.answers > answersAtStart) {
			p.giveUp(j)
			p.mu.Unlock()
			return
		}
		proven = err == nil
		if proven {
			p.answers++
		}
		j.done <- err
		j = p.next()
		if j == nil {
			p.workers--
		}
		p.mu.Unlock()
	}
}

func (p *pool) growLater() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timerSet = false
	p.grow()
}

// The methods below need p.mu.

// giveUp ends a worker that has no connection, and puts its job first in line.
func (p *pool) giveUp(j *job) {
	j.begun.Store(false)
	p.waiting = slices.Insert(p.waiting, 0, j)
	p.workers--
	p.room = max(p.workers, 1)
	p.fullUntil = time.Now().Add(fullFor)
	p.grow()
}

func (p *pool) grow() {
	most := p.most
	if time.Now().Before(p.fullUntil) {
		most = p.room
	}
	for len(p.waiting) > 0 && p.workers < most {
		if p.workers >= p.kept && !p.takeRation() {
			if !p.timerSet {
				p.timerSet = true
				time.AfterFunc(connectEvery, p.growLater)
			}
			return
		}
		p.workers++
		go p.work(p.next(), p.answers)
	}
}

func (p *pool) takeRation() bool {
	now := time.Now()
	used := max(p.rationed.Sub(now), 0) + connectEvery
	if used > connectBurst*connectEvery {
		return false
	}
	p.rationed = now.Add(used)
	return true
}

func (p *pool) next() *job {
	if len(p.waiting) == 0 {
		return nil
	}
	j := p.waiting[0]
	p.waiting[0] = nil
	p.waiting = p.waiting[1:]
	return j
}
