// This program serves a login page that asks for a captcha after three failures,
// and one send-code action behind two routes. Package site has the code.
//
//	go run ./examples/login [-addr 127.0.0.1:8080] [-redis 127.0.0.1:6379]
package main

import (
	"fmt"
	"log"

	"github.com/throttle/throttle/examples/internal/demo"
	"github.com/throttle/throttle/examples/login/site"
)

func main() {
	options := demo.Flags()
	handler := site.New(options.Store(), site.Captcha, func(number string) {
		log.Printf("a real site would now send a code to %s", number)
	})
	options.Serve(handler, func(url string) {
		fmt.Printf(`Open it, and sign in as "demo" with a wrong password until the captcha appears.
The second of these gets a 429, since it is the same number and the same action:
  curl -i %[1]s/v1/send-code -d phone=202-555-0100
  curl -i %[1]s/v2/verification/send --json '{"phone":"+1 (202) 555 0100"}'
`, url)
	})
}
