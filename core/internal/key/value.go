package key

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
)

// ValueText returns "" for a value that is missing, or is the ID that
// applications give to all guests.
func ValueText(value any) (string, error) {
	text, err := formatValue(value)
	if text == "0" || text == "00000000-0000-0000-0000-000000000000" {
		return "", nil
	}
	return text, err
}

func formatValue(value any) (string, error) {
	if text, ok := value.(string); ok {
		return text, nil
	}
	v := reflect.ValueOf(value)
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	// Kinds come before Stringers, since a secret's String may print only stars.
	switch {
	case !v.IsValid():
		return "", nil
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.CanFloat():
		if f := v.Float(); f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
			return strconv.FormatInt(int64(f), 10), nil
		}
		return "", fmt.Errorf("the %T is no exact whole number; store a string or an integer", value)
	}
	switch stringer, ok := value.(fmt.Stringer); {
	case !ok:
		return "", fmt.Errorf("a %T can't be a key; store a string, an integer or a fmt.Stringer, or use KeyFunc",
			value)
	case v.IsZero():
		return "", nil
	default:
		return stringer.String(), nil
	}
}
