// This program serves an instance on its standard input and output, and so ends
// with the test that started it. Its arguments are a server, an address and a zone.
package main

import (
	"io"
	"log"
	"os"

	"github.com/throttle/throttle/tests/compat/internal/instance"
)

func main() {
	conn := struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}
	if err := instance.Serve(conn, os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}
