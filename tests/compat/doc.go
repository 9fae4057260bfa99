// Package compat has only tests. They hold today's code to the promises of the
// releases, commits 4cfec6a and 062cb71: programs that follow their manuals keep
// working, and what they wrote to a shared store is read whole. Today's code also
// runs beside the latest release, as it does during a rolling deploy.
//
// Each release has a folder in testdata, which stands for code and data that users
// already have. When a test here fails, mend the library and leave those alone.
package compat
