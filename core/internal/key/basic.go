package key

import (
	"encoding/base64"
	"net/http"
	"strings"
	"unicode/utf8"
)

// basicUsers returns the user name in each Authorization header.
func basicUsers(r *http.Request) (names []string, err error) {
	for _, line := range r.Header["Authorization"] {
		name, err := basicUser(line)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

// basicUser is more lenient than Request.BasicAuth, since a handler may be. What
// it took for no credentials would be a guess that no account is charged for.
func basicUser(line string) (string, error) {
	const scheme = "Basic"
	line = strings.TrimSpace(line)
	if len(line) <= len(scheme) || !strings.EqualFold(line[:len(scheme)], scheme) {
		return "", nil
	}
	encoded := strings.TrimLeft(line[len(scheme):], " \t")
	credentials, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || encoded == line[len(scheme):] {
		return "", badRequest("The header Authorization is not Basic followed by a space and base64.")
	}
	name, _, _ := strings.Cut(string(credentials), ":")
	if utf8.ValidString(name) {
		return name, nil
	}
	latin1 := make([]rune, len(name)) // as older clients send it
	for i := range latin1 {
		latin1[i] = rune(name[i])
	}
	return string(latin1), nil
}
