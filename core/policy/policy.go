// Package policy reads limiters from a YAML or JSON file, and keeps them in step
// with it while the program runs.
//
//	limiters:
//	  api:
//	    rules:
//	      - name: address
//	        limit: 600/minute
//	      - name: search
//	        routes: ["GET /items/{id}", "/reports/*"]
//	        key: tenant
//	        limit: 10/second burst 20
//
// [Load] the file, mount each [Policy.Limiter], call [Policy.CheckRoutes] once the
// router has its routes, and run [Policy.Watch]. A file holds only data. Stores,
// secrets and functions come from [Options], and the file names those that it uses.
//
// The file schema.json beside this package is a JSON Schema for editors, and
// docs/policy.md describes every field.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/device"
	"github.com/throttle/throttle/core/internal/route"
	"github.com/throttle/throttle/stores"
)

// Options is what a file can't hold. All of it is optional. Don't change its maps
// after [Load].
type Options struct {
	// Store, Secret, WriteProblem, Logger and Observers go into each limiter's
	// [core.Config]. The Logger hears of reloads too.
	Store        stores.Store
	Secret       string
	WriteProblem func(http.ResponseWriter, core.Request, *core.Problem)
	Logger       *slog.Logger
	Observers    []core.Observer

	// Keys can be named wherever the file takes a key.
	Keys map[string]core.Key
	// LimitFuncs can be named in a rule's limit_func.
	LimitFuncs map[string]func(core.Request) (core.Limit, error)
	// Costs can be named in a rule's cost.
	Costs map[string]func(core.Request) (int, error)
	// Skips can be named in the skip of a rule or a limiter.
	Skips map[string]func(core.Request) bool
	// Challenges can be named in the challenge of a rule or of the login preset.
	Challenges map[string]core.Challenger
	// Devices can be named in the devices of the login preset.
	Devices map[string]*device.Devices
}

// validate refuses nil, which would pass for a field that the file had left out.
func (o *Options) validate() error {
	return errors.Join(
		noNil("LimitFuncs", o.LimitFuncs, func(f func(core.Request) (core.Limit, error)) bool { return f == nil }),
		noNil("Costs", o.Costs, func(f func(core.Request) (int, error)) bool { return f == nil }),
		noNil("Skips", o.Skips, func(f func(core.Request) bool) bool { return f == nil }),
		noNil("Challenges", o.Challenges, func(c core.Challenger) bool { return c == nil }),
		noNil("Devices", o.Devices, func(d *device.Devices) bool { return d == nil }))
}

func noNil[T any](option string, named map[string]T, isNil func(T) bool) error {
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if isNil(named[name]) {
			return fmt.Errorf("throttle: Options.%s[%q] is nil; make it first, or leave it out", option, name)
		}
	}
	return nil
}

// A Policy is a file's limiters. It is safe for concurrent use and needs no closing.
type Policy struct {
	options Options
	// path is as Load got it, and absolute outlasts a change of directory.
	path, absolute string
	status         atomic.Pointer[status]

	// reloading is held from reading the file until it is applied, so that an older
	// text never replaces a newer one. It is taken before mu.
	reloading sync.Mutex

	mu   sync.Mutex
	file *file
	// inUse has the limiters that the program has asked for. No others are made.
	inUse map[string]*core.Limiter
	// router is nil until CheckRoutes.
	router []route.Route
}

type status struct {
	version string
	// tried is the version that was read last, and err what was wrong with it.
	tried string
	err   error
}

// Load reads and checks the file at path, of up to 1 MiB. An error gives the file,
// the line and how to mend it.
func Load(path string, options Options) (*Policy, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	p := &Policy{options: options, path: path, inUse: map[string]*core.Limiter{}}
	var err error
	if p.absolute, err = filepath.Abs(path); err != nil {
		return nil, p.inFile(err)
	}
	read := p.read()
	if p.file, err = p.parse(read); err != nil {
		return nil, err
	}
	p.status.Store(&status{version: read.version, tried: read.version})
	return p, nil
}

// Limiter returns the file's limiter of that name, the same one each time. Reloads
// update it, and may no longer drop it. It panics if the file has no such limiter.
func (p *Policy) Limiter(name string) *core.Limiter {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inUse[name] == nil {
		d := p.file.limiter(name)
		if d == nil {
			limiters := p.file.root.child("limiters")
			panic(p.inFile(limiters.mistake("the program asks for %q; add it, or ask for %s", name, oneOf(limiters.members()))))
		}
		p.inUse[name] = core.MustNew(d.config)
	}
	return p.inUse[name]
}

// Path returns the path that [Load] was given.
func (p *Policy) Path() string { return p.path }

// Version returns the first twelve hex digits of the SHA-256 of the file in force.
func (p *Policy) Version() string { return p.status.Load().version }

// Err returns why the last reload failed, or nil if it didn't.
func (p *Policy) Err() error { return p.status.Load().err }

func (p *Policy) logger() *slog.Logger {
	return cmp.Or(p.options.Logger, slog.Default()).With("file", p.path)
}

// inFile begins err with the place, as a compiler would.
func (p *Policy) inFile(err error) error {
	if m, ok := errors.AsType[*mistake](err); ok && m.line > 0 {
		return fmt.Errorf("throttle: %s:%d: %w", p.path, m.line, err)
	}
	return fmt.Errorf("throttle: %s: %w", p.path, err)
}
