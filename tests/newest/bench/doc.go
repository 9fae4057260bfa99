// Package bench compares throttle with other Go limiters. It is a module of its
// own, so that they stay out of throttle's go.mod. Run it with make bench and
// make soak; docs/performance.md describes the method.
package bench
