package policy

import (
	"fmt"
	"regexp"
	"sort"
	"strings"
)

const (
	noVariables = "a file has no variables; write the value itself, or fill it in before the program reads the file"
	quoteBang   = `YAML takes a "!" for a tag; put the text in quotes, as in "!GET /healthz"`
	quoteIPv6   = `put an IPv6 address in quotes, as in "::1"`
	plainQuotes = `write straight quotes (") in place of curly ones`
)

var (
	// variable is the notation of shells, Kubernetes, templates and Windows. OData's "$filter" is none.
	variable = regexp.MustCompile(`\$[{(]|\$[A-Z_][A-Z0-9_]*\b|\{\{|^%[A-Z_][A-Z0-9_]+%$`)

	libraryPrefix   = regexp.MustCompile(`^(yaml: )?(line \d+: )?`)
	quotedOrComment = regexp.MustCompile(`"[^"]*"|'[^']*'|(^|\s)#.*`)
)

// slips are the likely causes of a syntax error, by what its line has outside quotes.
var slips = []struct {
	sign *regexp.Regexp
	mend string
}{
	{regexp.MustCompile(`^%YAML`), `remove the "%YAML" line, which a policy doesn't need`},
	{regexp.MustCompile(`^ *\t+[\w-]`), "indent with spaces, not tabs"},
	{regexp.MustCompile("^```"), "remove the Markdown fences around the text"},
	{regexp.MustCompile(`\x{a0}`), "write a plain space in place of the no-break space"},
	{variable, noVariables},
	{regexp.MustCompile(`(^|[\s\[,])!`), quoteBang},
	{regexp.MustCompile(`[\[{].*\s::|\[::|::($|[\s,\]}])`), quoteIPv6},
	{regexp.MustCompile(`[“”‘’]`), plainQuotes},
	{regexp.MustCompile(`(^|\s)//`), `remove the "//" comment, or begin it with "#"`},
	{regexp.MustCompile(`/[^\s,]*\{|[\s\[]\*(\W|$)`), `put text with { or * in quotes, as in "/items/{id}"`},
}

func (s *source) syntaxMistake(err error) error {
	line := s.firstLineWith(err, len(s.lines))
	switch {
	case line == 1:
	case strings.Contains(s.errorUpTo(line-1), "end of stream"): // an earlier line has left its quotes open
		err = s.decodeUpTo(line - 1)
		line = s.firstLineWith(err, line-1)
	case strings.Contains(err.Error(), "mapping values"):
		for line > 1 && runsOn(string(s.lines[line-2]), string(s.lines[line-1])) {
			line--
		}
	}
	problem := libraryPrefix.ReplaceAllString(err.Error(), "")
	return &mistake{line, "not valid YAML: " + clip(problem) + "; " + mendFor(problem, string(s.lines[line-1]))}
}

// runsOn reports whether a line is bare text, which YAML joins to the next.
func runsOn(line, next string) bool {
	if strings.HasPrefix(strings.TrimSpace(next), "- ") {
		return false
	}
	text := strings.TrimSpace(line)
	return text != "" && text[0] != '#' && !strings.Contains(text+" ", ": ")
}

// firstLineWith returns how many lines it takes to cause err, which the first most do. The
// library's own line is where the map or list around the fault begins, or one before that.
func (s *source) firstLineWith(err error, most int) int {
	return 1 + sort.Search(most-1, func(i int) bool { return s.errorUpTo(i+1) == err.Error() })
}

func (s *source) errorUpTo(line int) string { return fmt.Sprint(s.decodeUpTo(line)) }

func (s *source) decodeUpTo(line int) error {
	_, err := decode(s.text[:s.ends[line-1]])
	return err
}

func mendFor(problem, line string) string {
	switch {
	case strings.Contains(problem, "UTF-8"), strings.Contains(problem, "control characters"):
		return "save as UTF-8"
	case strings.Contains(problem, "end of stream"):
		return "close the quotes"
	case strings.Contains(problem, "escape"):
		return "put text with a backslash in single quotes, or double the backslash"
	}
	line = quotedOrComment.ReplaceAllString(line, `""`)
	for _, slip := range slips {
		if slip.sign.MatchString(line) {
			return slip.mend
		}
	}
	switch {
	case strings.Contains(problem, "anchor"):
		return `write the anchor ("&name") before its alias, or put text with * in quotes`
	case strings.Contains(problem, "','"), strings.Contains(problem, "node content"):
		return "put a comma between values, and close every bracket"
	}
	return `indent the line like those that it belongs with, and write one "name: value" on each`
}
