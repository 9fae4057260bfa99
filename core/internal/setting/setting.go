// Package setting has the error of a wrong field in a core.Config. Package policy
// follows its path to the line of a file.
package setting

import (
	"fmt"
	"strings"
)

// An Error reads like "Rules[2].Block.For: it is 0s; use a millisecond or more".
type Error struct {
	// Path leads from the Config to the field.
	Path []Step
	// Err says what is wrong, and how to mend it.
	Err error
}

// A Step is a field, or one item of a field that is a list.
type Step struct {
	Field  string
	IsItem bool
	Index  int
}

func (e *Error) Error() string {
	var names []string
	for _, step := range e.Path {
		name := step.Field
		if step.IsItem {
			name += fmt.Sprintf("[%d]", step.Index)
		}
		names = append(names, name)
	}
	return strings.Join(names, ".") + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf returns the error of a field.
func Errorf(field, format string, args ...any) error { return In(field, fmt.Errorf(format, args...)) }

// In places err in a field. If err has a path already, that goes on from there. Nil stays nil.
func In(field string, err error) error { return under(Step{Field: field}, err) }

// InItem is like In for an item of a list.
func InItem(field string, index int, err error) error {
	return under(Step{Field: field, IsItem: true, Index: index}, err)
}

func under(step Step, err error) error {
	switch inner := err.(type) { //nolint:errorlint // a path inside other words is part of the text
	case nil:
		return nil
	case *Error:
		return &Error{Path: append([]Step{step}, inner.Path...), Err: inner.Err}
	}
	return &Error{Path: []Step{step}, Err: err}
}
