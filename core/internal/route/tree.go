package route

import (
	"unicode"
	"unicode/utf8"
)

// A tree narrows all the rules' patterns down to the few that a path may meet, so
// that the others cost nothing. It has a node for each segment.
type tree struct {
	byText map[string]*tree // by folded text
	// longest is the length of byText's longest key.
	longest    int
	parameters *tree
	// ending are the patterns that end here, and catchAlls those whose fixed part does.
	ending, catchAlls []rulePattern
}

// A rulePattern is a pattern with the index of its rule.
type rulePattern struct {
	rule    int
	pattern *Pattern
}

func (t *tree) add(rule int, p *Pattern) {
	for _, s := range p.segments {
		t = t.child(s)
	}
	if p.catchAll {
		t.catchAlls = append(t.catchAlls, rulePattern{rule, p})
	} else {
		t.ending = append(t.ending, rulePattern{rule, p})
	}
}

func (t *tree) child(s segment) *tree {
	if !s.isText() {
		if t.parameters == nil {
			t.parameters = new(tree)
		}
		return t.parameters
	}
	if t.byText == nil {
		t.byText = map[string]*tree{}
	}
	text := string(appendFolded(nil, decode(s[0], true)))
	if t.byText[text] == nil {
		t.byText[text] = new(tree)
		t.longest = max(t.longest, len(text))
	}
	return t.byText[text]
}

// appendCandidates appends the patterns that path may meet. It has no final slash.
func (t *tree) appendCandidates(candidates []rulePattern, path string) []rulePattern {
	if t == nil {
		return candidates
	}
	candidates = append(candidates, t.catchAlls...)
	if path == "" {
		return append(candidates, t.ending...)
	}
	text, rest := cutSegment(path)
	candidates = t.parameters.appendCandidates(candidates, rest)
	candidates = t.find(text).appendCandidates(candidates, rest)
	if rest == "" {
		for stem := range stems(text, t.mostBytes()) {
			candidates = t.find(stem).appendCandidates(candidates, rest)
		}
	}
	return candidates
}

// mostBytes allows for letters such as the Kelvin sign, which is three times as long as its k.
func (t *tree) mostBytes() int { return 3 * t.longest }

func (t *tree) find(text string) *tree {
	if len(text) > t.mostBytes() {
		return nil
	}
	return t.byText[string(appendFolded(make([]byte, 0, 64), text))]
}

// appendFolded gives one spelling to all the texts that strings.EqualFold finds equal.
func appendFolded(folded []byte, text string) []byte {
	for _, r := range text {
		folded = utf8.AppendRune(folded, unicode.ToLower(unicode.ToUpper(r)))
	}
	return folded
}
