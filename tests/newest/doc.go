// Package newest pins the newest version of each library that throttle works with,
// where the other modules require the oldest. From this module, make test runs
// the tests of the packages that touch those libraries a second time.
package newest
