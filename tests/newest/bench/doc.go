// Package bench compares throttle with other Go limiters. Run it with make bench
// and make soak; docs/performance.md describes the method.
package bench
