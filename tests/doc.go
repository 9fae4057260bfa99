// Package tests is the module for tests that need more than the package they test:
// a server that fails, a PostgreSQL driver, a browser, an earlier release, or several
// frameworks at once. What it requires stays out of users' go.mod and go.sum.
package tests
