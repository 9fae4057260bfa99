package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"time"
)

// pollEvery is also how long a file must stay the same before Watch believes it.
const pollEvery = time.Second

// A reading is what was at the path at one moment.
type reading struct {
	data []byte
	// version is "" if err is set.
	version string
	err     error
}

// read opens the path anew, since a save may have put another file there.
func (p *Policy) read() reading {
	f, err := os.Open(p.absolute)
	if err != nil {
		return reading{err: err}
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	switch {
	case err != nil:
		return reading{err: err}
	case len(data) > maxBytes:
		return reading{err: errors.New("the file is over 1 MiB; shorten it, or split it into several policies")}
	}
	return reading{data: data, version: fmt.Sprintf("%.6x", sha256.Sum256(data))}
}

func (p *Policy) parse(read reading) (*file, error) {
	if read.err != nil {
		return nil, p.inFile(read.err)
	}
	f, err := parse(read.data, &p.options)
	if err != nil {
		return nil, p.inFile(err)
	}
	return f, nil
}

// Reload reads the file and updates every limiter in use, or returns an error and
// changes none. It logs what changed, and each wrong file once. It takes the file
// as it finds it, so call it only when the file has been written.
func (p *Policy) Reload() error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	return p.reload(p.read())
}

// Watch reloads the file within three seconds of each save, until ctx ends. It
// waits for the file to stop changing. A wrong file is logged, and shown by [Policy.Err].
func (p *Policy) Watch(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for last := p.Version(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			last = p.poll(last)
			ticker.Reset(pollEvery) // two reads are a whole interval apart, even after a slow one
		}
	}
}

// poll acts only on a version that the last poll saw too, and returns the one it saw.
func (p *Policy) poll(last string) string {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	read := p.read()
	if read.version == last && (read.version != p.status.Load().tried || read.err != nil) {
		_ = p.reload(read) // it is logged, and kept for Err
	}
	return read.version
}

// reload needs p.reloading.
func (p *Policy) reload(read reading) error {
	before := p.status.Load()
	if read.version == before.version && before.err == nil {
		return nil
	}
	f, err := p.parse(read)
	var report []any
	if err == nil {
		report, err = p.apply(f)
	}
	if err != nil {
		p.status.Store(&status{version: before.version, tried: read.version, err: err})
		if before.err == nil || before.tried != read.version || before.err.Error() != err.Error() {
			p.logger().Error("throttle: the policy file was not reloaded, and the last good limits stay",
				"version", before.version, "error", err)
		}
		return err
	}
	p.status.Store(&status{version: read.version, tried: read.version})
	p.logger().With("version", read.version).Info("throttle: reloaded the policy file", report...)
	return nil
}

// apply puts f in force, and returns what to log of it.
func (p *Policy) apply(f *file) (report []any, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkSuccessor(f); err != nil {
		return nil, p.inFile(err)
	}
	if err := p.checkRoutes(f); err != nil {
		return nil, err
	}

	var fresh, unused []string
	for _, d := range f.limiters {
		name := d.config.Name
		if p.inUse[name] == nil {
			unused = append(unused, name)
			continue
		}
		if err := p.inUse[name].Update(d.config); err != nil {
			return nil, p.inFile(err) // parse has made the same checks
		}
		fresh = append(fresh, afresh(p.file.limiter(name), d)...)
	}
	report = []any{"changed", changes(nil, "", p.file.root, f.root), "afresh", fresh}
	if unused != nil {
		report = append(report, "unused_limiters", unused)
	}
	p.file = f
	return report, nil
}

// checkSuccessor says why f can't follow the file in force. A limiter that the program
// hasn't asked for doesn't exist yet, so f may do anything to it. It needs p.mu.
func (p *Policy) checkSuccessor(f *file) error {
	if p.file.ended && !f.ended {
		return errors.New(`the file may be half written, since the last good one ended with the line "..."; ` +
			`end this one so too`)
	}
	for _, name := range slices.Sorted(maps.Keys(p.inUse)) {
		before, after := p.file.limiter(name), f.limiter(name)
		if after == nil {
			return f.root.child("limiters").mistake(`%q is missing, and the program uses it; `+
				`put it back, with "rules: [{limit: unlimited}]" to turn it off`, name)
		}
		if !haveOneStore(before, after) {
			return cmp.Or(after.node.child("store"), after.node).mistake(
				"a reload can't change the store from %s to %s; put it back, or restart the program",
				before.storeName(), after.storeName())
		}
	}
	return nil
}

// haveOneStore allows for a store with two names, and for one whose type can't be compared.
func haveOneStore(a, b *definition) bool {
	if a.storeName() == b.storeName() {
		return true
	}
	return reflect.ValueOf(a.config.Store).Comparable() && a.config.Store == b.config.Store
}

func (d *definition) storeName() string {
	if n := d.node.child("store"); n != nil {
		return fmt.Sprintf("%q", n.text)
	}
	return "Options.Store"
}
