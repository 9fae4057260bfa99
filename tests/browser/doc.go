// Package browser drives the examples' pages in headless Chromium.
//
// THROTTLE_CHROMIUM names the browser if it isn't chromium on PATH. Without one
// the tests are skipped, or fail if THROTTLE_REQUIRE_SERVERS is 1. Screenshots
// are saved in the directory that THROTTLE_SCREENSHOTS names.
package browser
