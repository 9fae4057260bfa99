package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A source is a file's text. It shows what the YAML library leaves out of its tree and its errors.
type source struct {
	text string
	// lines are runes, since the library's columns are.
	lines [][]rune
	// ends has the place in text where each line ends.
	ends []int
}

// plainSlashes removes the escape that some JSON encoders put before each slash,
// which the YAML library doesn't know.
var plainSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

func newSource(data []byte) (*source, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%w; save the file as UTF-8", err)
	}
	s := &source{text: string(data)}
	if json.Valid(data) {
		s.text = plainSlashes.Replace(s.text)
	}
	s.splitLines()
	return s, nil
}

// splitLines ends lines where the library does.
func (s *source) splitLines() {
	start := 0
	for i, r := range s.text {
		if strings.ContainsRune("\r\n\u0085\u2028\u2029", r) && !strings.HasPrefix(s.text[i:], "\r\n") {
			end := i + utf8.RuneLen(r)
			s.lines = append(s.lines, []rune(s.text[start:end]))
			s.ends = append(s.ends, end)
			start = end
		}
	}
	s.lines = append(s.lines, []rune(s.text[start:]))
	s.ends = append(s.ends, len(s.text))
}

// at returns the first runes of the text that n was read from, up to its line's end.
func (s *source) at(n *yaml.Node, runes int) string {
	if n.Line > len(s.lines) {
		return ""
	}
	line := s.lines[n.Line-1]
	rest := line[min(n.Column-1, len(line)):]
	return string(rest[:min(runes, len(rest))])
}

func (s *source) tree() (*node, error) {
	documents, err := decode(s.text)
	switch {
	case err != nil:
		return nil, s.syntaxMistake(err)
	case len(documents) == 0:
		return nil, errors.New(`the file is empty; it needs "limiters:" with a limiter under it`)
	case len(documents) > 1:
		const text = `a second document begins here; remove the "---", and put all limiters under one "limiters:"`
		return nil, &mistake{documents[1].Line, text}
	}
	content := documents[0].Content[0]
	root := &node{line: content.Line}
	e := expander{source: s, room: maxBytes}
	return root, e.fill(root, content, 0)
}

// decode returns the documents that aren't empty.
func decode(text string) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		document := new(yaml.Node)
		switch err := decoder.Decode(document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		case document.Content[0].ShortTag() != "!!null":
			documents = append(documents, document)
		}
	}
}
