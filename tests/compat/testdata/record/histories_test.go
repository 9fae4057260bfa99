package compat

import (
	"maps"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
)

// A history is what the release does to an empty server, from start on.
type history func(*site)

// prefixes has the histories that don't use the default prefix.
var prefixes = map[string]string{
	"odd prefix":  " My {app} 100%: ",
	"long prefix": strings.Repeat("p", 201), // Memcached's store hashes it, and PostgreSQL cuts it short
}

// histories has those of every release, and those in the file that is named after this one's commit.
func histories() map[string]history {
	fixedWindow := spend(fixed, charge{0, 4}, charge{10 * minute, 3})
	var steady []charge
	for at := time.Duration(0); at < 31*minute; at += 20 * time.Second {
		steady = append(steady, charge{at, 100})
	}
	all := map[string]history{
		"fixed window":          fixedWindow,
		"sliding window":        spend(sliding, charge{0, 2}, charge{10 * minute, 3}, charge{25 * minute, 5}),
		"merged sliding window": spend(merged, steady...),
		"bucket":                spend(bucket, charge{0, 10}, charge{90 * time.Second, 1}),
		"refundable bucket":     spend(bucket, charge{0, 4}, charge{minute, 4}),
		"calendar day":          spend(day, charge{0, 4}, charge{2 * hour, 3}),
		"calendar month":        spend(month, charge{0, 4}, charge{2 * hour, 3}),
		"slots":                 spend(slots, charge{0, 1}, charge{5 * time.Second, 2}),
		"debt": func(s *site) {
			for _, limit := range timed {
				require.NoError(s, s.tenant(limit, core.Block{}).charge(5).Settle("quota", 25))
			}
		},
		"keys":               keys(""),
		"keys with a secret": keys(secret),
		"odd prefix":         fixedWindow,
		"long prefix":        fixedWindow,
		"challenge": func(s *site) {
			login := s.login()
			require.Zero(s, s.serve(login, request(peerV4)))
			s.Token = s.serve(login, request(peerV4)).Challenge["token"]
			require.NotEmpty(s, s.Token)
		},
		"hosted captcha": func(s *site) { require.True(s, s.passesCaptcha("tried")) },
	}
	for name, limit := range timed {
		all["blocked "+name] = func(s *site) { require.Equal(s, 2*hour, s.tenant(limit, block).offend()) }
		all["twice blocked "+name] = func(s *site) {
			all["blocked "+name](s)
			s.at(2 * hour)
			require.Equal(s, 4*hour, s.tenant(limit, block).offend())
		}
	}
	maps.Copy(all, ownHistories())
	return all
}

type charge struct {
	at   time.Duration
	cost int
}

func spend(limit core.Limit, charges ...charge) history {
	return func(s *site) {
		t := s.tenant(limit, core.Block{})
		for _, c := range charges {
			s.at(c.at)
			t.spend(c.cost)
		}
	}
}

func keys(secret string) history {
	return func(s *site) {
		s.secret = secret
		limiter := s.limiter(keyRules()...)
		for _, peer := range []string{peerV4, peerV6, peerV6} {
			require.Zero(s, s.serve(limiter, request(peer)))
		}
	}
}
