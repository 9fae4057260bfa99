// Package compat has only tests. They hold today's code to the promises of the
// release, commit 4cfec6a: programs that follow its manual keep working, and what
// it wrote to a shared store is read whole, also while both versions run.
//
// What is in testdata stands for code and data that users already have. When a
// test here fails, mend the library and leave testdata alone.
package compat
