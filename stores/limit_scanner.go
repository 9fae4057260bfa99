package stores

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A scanner reads a limit's text from left to right.
type scanner struct{ rest string }

// isLimitSpace takes in the punctuation that people put between a limit's parts.
func isLimitSpace(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("(),\ufeff", r) }

func (s *scanner) skipSpace() { s.rest = strings.TrimLeftFunc(s.rest, isLimitSpace) }

// take reads the first of the phrases that comes next, in any letter case.
func (s *scanner) take(phrases ...string) bool {
	for _, phrase := range phrases {
		if ahead := *s; ahead.takeWords(phrase) {
			*s = ahead
			return true
		}
	}
	return false
}

func (s *scanner) takeWords(phrase string) bool {
	for word := range strings.FieldsSeq(phrase) {
		s.skipSpace()
		end := strings.IndexFunc(s.rest+" ", func(r rune) bool { return !unicode.IsLetter(r) })
		if end == 0 { // a sign is a word by itself
			_, end = utf8.DecodeRuneInString(s.rest)
		}
		if !strings.EqualFold(s.rest[:end], word) {
			return false
		}
		s.rest = s.rest[end:]
	}
	return true
}

// span reads as many of the given characters as come next.
func (s *scanner) span(characters string) string {
	s.skipSpace()
	text := s.rest
	s.rest = strings.TrimLeft(text, characters)
	return text[:len(text)-len(s.rest)]
}

// wants returns the error for text that doesn't go on as it should.
func (s *scanner) wants(wanted string) error {
	s.skipSpace()
	if s.rest == "" {
		return fmt.Errorf("it ends too soon; write %s", wanted)
	}
	return fmt.Errorf("in place of %q, write %s", s.rest, wanted)
}
