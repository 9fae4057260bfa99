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
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/throttle/throttle/core"
)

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
	router *router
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
	p.absolute, err = filepath.Abs(path)
	if err != nil {
		return nil, p.inFile(err)
	}
	read := p.read()
	p.file, err = p.parse(read)
	if err != nil {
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
			err := limiters.mistake("the program asks for %q; add it, or ask for %s", name, oneOf(limiters.members()))
			panic(p.inFile(err))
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
