package phone

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nyaruka/phonenumbers"

	"github.com/throttle/throttle/core"
)

// Toll fraud has codes sent to many numbers that earn the attacker a share of the
// fee. No limit on one number stops it, but the numbers share countries and prefixes.

var errCountry = errors.New("the phone number is in a country that this service doesn't send to")

// NumberIn is [Number], but refuses with a 400 a number outside the given
// countries, which are ISO 3166 codes. Countries that share a calling code are
// told apart, so "US" lets in neither Canada nor Jamaica.
func NumberIn(key core.Key, region string, countries ...string) core.Key {
	if len(countries) == 0 {
		return invalid(errors.New(`phone: NumberIn has no countries; list some, such as "US", or use Number`))
	}
	var allowed []string
	for _, country := range countries {
		known, ok := knownCountry(country)
		if !ok {
			return invalid(fmt.Errorf(`phone: unknown country %q; use a two-letter ISO 3166 code such as "US" or "GB"`, country))
		}
		allowed = append(allowed, known)
	}
	return core.Identity(Number(key, region), func(number string) (string, error) {
		if !slices.Contains(allowed, countryOf(number)) {
			return "", errCountry
		}
		return number, nil
	})
}

// Country counts all the numbers of a country together, under its ISO 3166 code.
// Those of no country, such as satellite phones, count by calling code, as "+881".
// It reads numbers as [Number] does. A core.Counter takes a number or either code.
func Country(key core.Key, region string) core.Key {
	return grouped(key, region, countryOf, func(text string) (string, bool) {
		if code, err := strconv.Atoi(text); err == nil && text == "+"+strconv.Itoa(code) {
			return text, phonenumbers.GetRegionCodeForCountryCode(code) == phonenumbers.REGION_CODE_FOR_NON_GEO_ENTITY
		}
		return knownCountry(text)
	})
}

// Prefix counts together the numbers whose first digits are the same, the calling
// code included: with 7, +1 202 555 0142 counts as "+1202555". It reads numbers
// as [Number] does. A core.Counter takes a number or such a prefix.
func Prefix(key core.Key, region string, digits int) core.Key {
	const longestNumber = 15
	if digits < 1 || digits > longestNumber {
		return invalid(fmt.Errorf("phone: a prefix of %d digits is out of range; use 1 to %d, such as 7", digits, longestNumber))
	}
	prefixOf := func(number string) string { return number[:min(len(number), 1+digits)] }
	return grouped(key, region, prefixOf, func(text string) (string, bool) {
		return text, len(text) == 1+digits && text == "+"+phonenumbers.NormalizeDigitsOnly(text)
	})
}

// grouped counts a number as its group. Other text may be the name of a group,
// which is how an operator finds its counter.
func grouped(key core.Key, region string, groupOf func(number string) string, named func(text string) (string, bool)) core.Key {
	home, err := lookUpRegion(region)
	if err != nil {
		return invalid(err)
	}
	return core.Identity(key, func(text string) (string, error) {
		number, err := home.key(text)
		if err == nil {
			return groupOf(number), nil
		}
		if group, ok := named(text); ok {
			return group, nil
		}
		return "", err
	})
}

func knownCountry(text string) (string, bool) {
	country := strings.ToUpper(strings.TrimSpace(text))
	return country, phonenumbers.GetSupportedRegions()[country]
}

// countryOf takes a number in E.164 form. One that is in no plan, perhaps because
// its range is new, belongs to the main country of its calling code.
func countryOf(number string) string {
	parsed, err := phonenumbers.Parse(number, phonenumbers.UNKNOWN_REGION)
	if err != nil {
		return phonenumbers.UNKNOWN_REGION
	}
	code, country := int(parsed.GetCountryCode()), phonenumbers.GetRegionCodeForNumber(parsed)
	if country == "" || country == phonenumbers.UNKNOWN_REGION {
		country = phonenumbers.GetRegionCodeForCountryCode(code)
	}
	if country == phonenumbers.REGION_CODE_FOR_NON_GEO_ENTITY {
		return "+" + strconv.Itoa(code)
	}
	return country
}
