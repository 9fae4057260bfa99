package route

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
)

// maxReadingsBytes caps all the readings of an untidy path together.
const maxReadingsBytes = 64 << 10

var errTooManyReadings = errors.New("the path can be read in too many ways")

// mayLeadElsewhere reports whether a service behind the router could take the decoded
// path for another route than the router did. Every request pays for it, so it makes one pass.
func mayLeadElsewhere(path string) bool {
	for i := range len(path) {
		switch rest := path[i:]; path[i] {
		case '%':
			return true
		case '.':
			if strings.HasPrefix(rest, "..") {
				return true
			}
		case '/':
			if strings.HasPrefix(rest, "//") || strings.HasPrefix(rest, "/./") {
				return true
			}
		}
	}
	return false
}

// isTidy is true only for a path that none of the steps changes.
func isTidy(path string) bool {
	for _, mark := range [...]string{"%", `\`, ";", "//"} {
		if strings.Contains(path, mark) {
			return false
		}
	}
	if !strings.Contains(path, "/.") {
		return true
	}
	path += "/"
	return !strings.Contains(path, "/./") && !strings.Contains(path, "/../")
}

// steps are what proxies and services do to a path before they route it.
var steps = [...]func(string) string{
	func(path string) string { return decode(path, true) },
	func(path string) string { return decode(path, false) },
	func(path string) string { return strings.ReplaceAll(path, `\`, "/") },
	dropParameters,
	mergeSlashes,
	resolveDots,
}

// appendReadings appends u's path, and all that comes of taking the steps in any order.
func appendReadings(readings []string, u *url.URL) ([]string, error) {
	path := u.Path
	if !strings.HasPrefix(path, "/") { // as a proxy would send it on
		path = "/" + path
	}
	if u.RawPath == "" && isTidy(path) {
		return append(readings, path), nil
	}
	if len(path)+len(u.RawPath) > maxReadingsBytes {
		return readings, errTooManyReadings
	}
	seen, size := map[string]bool{}, 0
	add := func(reading string) {
		if !seen[reading] {
			seen[reading] = true
			size += len(reading)
			readings = append(readings, reading)
		}
	}
	add(path)
	// Middleware that changes Path may leave the old RawPath behind.
	if strings.HasPrefix(u.RawPath, "/") && decode(u.RawPath, true) == path {
		add(u.RawPath)
	}
	for i := 0; i < len(readings); i++ {
		for _, step := range steps {
			add(step(readings[i]))
		}
		if size > maxReadingsBytes {
			return readings, errTooManyReadings
		}
	}
	return readings, nil
}

// decode percent-decodes once. It leaves what is no escape as it is, as lenient services do.
func decode(path string, slashes bool) string {
	if !strings.Contains(path, "%") {
		return path
	}
	decoded := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' && i+2 < len(path) && isHex(path[i+1]) && isHex(path[i+2]) {
			escaped, _ := strconv.ParseUint(path[i+1:i+3], 16, 8)
			if slashes || escaped != '/' {
				c = byte(escaped)
				i += 2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

func isHex(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }

func dropParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.Join(segments, "/")
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") { // each round halves the longest run
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots leaves empty segments, as RFC 3986 does and path.Clean doesn't.
func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	for segment := range strings.SplitSeq(path[1:], "/") {
		switch segment {
		case ".":
		case "..":
			kept = kept[:max(len(kept)-1, 0)]
		default:
			kept = append(kept, segment)
		}
	}
	return "/" + strings.Join(kept, "/")
}
