// Package phone keys a limit on a phone number, however it is typed.
//
// It stands apart from package ident because the world's numbering plans add
// several megabytes to a program.
package phone

import (
	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
)

// Number counts the value of key as a phone number in E.164 form. A number that
// is in no numbering plan is counted too, and left for the application to judge.
// A request without a number of a possible length is refused with a 400, except
// that a GET, HEAD or OPTIONS request with neither a number nor a body skips the rule.
//
// Numbers without a country code belong to region, an ISO 3166 code such as "US".
// If region is empty they all need one, and an unknown region fails [core.New].
func Number(key core.Key, region string) core.Key {
	home, err := lookUpRegion(region)
	if err != nil {
		return invalid(err)
	}
	return core.Identity(key, home.key)
}

func invalid(err error) core.Key { return core.Key(keys.Invalid(err)) }
