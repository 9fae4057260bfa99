package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	// maxBytes caps a file, both as it is and with its aliases written out.
	maxBytes = 1 << 20
	maxDepth = 32
)

// An expander copies the library's tree, in which aliases share nodes and may form a
// cycle. It refuses what YAML reads in another way than people do.
type expander struct {
	source *source
	room   int
}

func (e *expander) fill(n *node, from *yaml.Node, depth int) error {
	if from.Kind == yaml.AliasNode {
		from = from.Alias
	}
	e.room -= 1 + len(from.Value)
	n.kind = from.Kind
	switch {
	case e.room < 0:
		return &mistake{n.line, "with its aliases written out, the file is over 1 MiB; use fewer of them"}
	case depth > maxDepth:
		return &mistake{n.line,
			fmt.Sprintf("values are nested over %d deep; look for an alias inside its own anchor", maxDepth)}
	}
	if err := e.checkValue(n, from); err != nil {
		return err
	}
	if from.Kind == yaml.MappingNode {
		return e.fillMap(n, from, depth)
	}
	if from.ShortTag() != "!!null" {
		n.text = strings.TrimSpace(from.Value)
		n.plain = from.Style == 0
	}
	for i, item := range from.Content {
		child := &node{parent: n, name: strconv.Itoa(i), line: item.Line}
		if err := e.fill(child, item, depth+1); err != nil {
			return err
		}
		n.children = append(n.children, child)
	}
	return nil
}

var (
	plainTags = strings.Fields("!!str !!int !!float !!bool !!null !!timestamp !!map !!seq !!merge")
	// loneBang is the tag that the library drops without a trace. An anchor may come first.
	loneBang = regexp.MustCompile(`^(&\S+\s+)?!\s`)
)

func (e *expander) checkValue(n *node, from *yaml.Node) error {
	const roomForBang = 20
	first, _ := utf8.DecodeRuneInString(from.Value)
	switch {
	case !slices.Contains(plainTags, from.ShortTag()):
		return n.mistake(`the tag %q means nothing here; write the value itself, `+
			`and put one that begins with "!" in quotes`, clip(from.Tag))
	case loneBang.MatchString(e.source.at(from, len(from.Anchor)+roomForBang)):
		return n.mistake(quoteBang)
	case strings.ContainsAny(from.Value, "${%") && variable.MatchString(from.Value):
		return n.mistake("%q won't do, since %s", clip(from.Value), noVariables)
	case from.Kind == yaml.MappingNode && strings.HasPrefix(e.source.at(from, 2), "{{"):
		return n.mistake(noVariables)
	case strings.ContainsRune("“”„‘’", first):
		return n.mistake(plainQuotes)
	}
	return nil
}

func (e *expander) fillMap(n *node, from *yaml.Node, depth int) error {
	lines := map[string]int{}
	var merged []*node
	for pair := range slices.Chunk(from.Content, 2) {
		key := &node{parent: n.parent, name: n.name, line: pair[0].Line} // its mistakes are the map's
		if err := e.fill(key, pair[0], depth+1); err != nil {
			return err
		}
		if err := e.checkName(key, pair[0], pair[1]); err != nil {
			return err
		}
		child := &node{parent: n, name: key.text, line: key.line}
		if line, repeated := lines[child.name]; repeated {
			return child.mistake("the name is repeated from line %d; keep one of them", line)
		}
		lines[child.name] = child.line
		if err := e.fill(child, pair[1], depth+1); err != nil {
			return err
		}
		if pair[0].ShortTag() == "!!merge" {
			merged = child.items()
		} else {
			n.children = append(n.children, child)
		}
	}
	for _, source := range merged {
		if source.kind != yaml.MappingNode {
			return source.mistake(`only fields can be merged; name their anchor, as in "<<: *base"`)
		}
		for _, child := range source.children {
			if _, own := lines[child.name]; !own {
				child.parent = n
				lines[child.name] = child.line
				n.children = append(n.children, child)
			}
		}
	}
	return nil
}

// checkName refuses a map's key that was meant as a value, or as part of one.
func (e *expander) checkName(key *node, name, value *yaml.Node) error {
	if key.text == "" {
		return key.mistake(`a name is missing before the colon, or braces need quotes, as in "/items/{id}"`)
	}
	if key.plain && strings.Contains(key.text, ", ") {
		return key.mistake("%q is read as one name; give each its own line, or put one name in quotes", clip(key.text))
	}
	if !key.plain || value.ShortTag() != "!!null" {
		return nil
	}
	if _, err := netip.ParseAddr(key.text + ":"); err == nil {
		return key.mistake(quoteIPv6)
	}
	written := e.source.at(name, utf8.RuneCountInString(name.Value)+1)
	switch {
	case strings.HasSuffix(written, ":"):
		return nil
	case strings.Contains(key.text, ":"):
		return key.mistake("%q has no value; put a space after its colon", clip(key.text))
	}
	return key.mistake(`%q stands alone, since a comma ends a value inside braces; write "name: value", `+
		`and put a list in brackets, or text with a comma in quotes`, clip(key.text))
}
