package challenge_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/core/challenge"
	"github.com/throttle/throttle/stores"
	"github.com/throttle/throttle/stores/memstore"
	"github.com/throttle/throttle/tests/internal/shared"
)

// onEveryStore gives test a way to connect instances to one store.
func onEveryStore(t *testing.T, test func(t *testing.T, connect func() stores.Store)) {
	t.Run("memory", func(t *testing.T) {
		store := memstore.New(memstore.Options{})
		test(t, func() stores.Store { return store })
	})
	shared.OnEveryStore(t, func(t *testing.T, site *shared.Site) { test(t, site.Open) })
}

func TestATokenGetsOneTryOnAnyInstance(t *testing.T) {
	onEveryStore(t, func(t *testing.T, connect func() stores.Store) {
		instances := []*challenge.Issuer{newIssuer(connect()), newIssuer(connect())}
		a, b := instances[0], instances[1]

		token := issue(t, a, usual)
		assert.True(t, passes(t, b, usual, token, rightAnswer))
		assert.False(t, passes(t, a, usual, token, rightAnswer), "answered twice")
		assert.False(t, passes(t, a, usual, "NEVERISSUED", rightAnswer))

		for name, wrong := range map[string]struct {
			scope  core.Scope
			answer string
		}{
			"wrong answer":        {usual, "Kq8-straße"},
			"no answer":           {usual, ""},
			"endless answer":      {usual, rightAnswer + strings.Repeat(" ", 1<<20)},
			"another action":      {core.Scope{Action: "reset", Subject: "demo", Client: usual.Client}, rightAnswer},
			"another account":     {core.Scope{Action: "login", Subject: "admin", Client: usual.Client}, rightAnswer},
			"parts running on":    {core.Scope{Action: "logind", Subject: "emo", Client: usual.Client}, rightAnswer},
			"another address":     {from("203.0.113.10"), rightAnswer},
			"no readable address": {core.Scope{Action: "login", Subject: "demo"}, rightAnswer},
		} {
			token := issue(t, a, usual)
			assert.False(t, passes(t, b, wrong.scope, token, wrong.answer), name)
			assert.False(t, passes(t, a, usual, token, rightAnswer), "right, after %s", name)
		}

		token = issue(t, a, usual)
		assert.Equal(t, 1, race(func(i int) bool {
			passed, err := instances[i%2].Check(t.Context(), usual, token, rightAnswer)
			assert.NoError(t, err)
			return passed
		}))
	})
}

func TestATokenIsBoundToAPrefix(t *testing.T) {
	issuer := newIssuer(nil)
	for answered, want := range map[[2]string]bool{
		{"2001:db8:0:1::1", "2001:db8:0:1:ffff::9"}:    true,
		{"2001:db8:0:1::1", "2001:db8:0:2::1"}:         false,
		{"203.0.113.9", "::ffff:203.0.113.9"}:          true,
		{"::ffff:203.0.113.9", "::ffff:198.51.100.25"}: false,
	} {
		assert.Equal(t, want, passes(t, issuer, from(answered[1]), issue(t, issuer, from(answered[0])), rightAnswer), answered)
	}
	nowhere := core.Scope{Action: "login"}
	assert.True(t, passes(t, issuer, nowhere, issue(t, issuer, nowhere), rightAnswer))
}

func TestAnswersAsPeopleTypeThem(t *testing.T) {
	issuer := newIssuer(nil)
	for _, typed := range []string{" kq7-straße\n", "KQ7-STRASSE", "Ｋｑ７－straße", "Kq7 - straße"} {
		assert.True(t, passes(t, issuer, usual, " "+issue(t, issuer, usual), typed), typed)
	}
}

func TestATokenLives120Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := newIssuer(nil)
		early, late := issue(t, issuer, usual), issue(t, issuer, usual)
		time.Sleep(120*time.Second - time.Millisecond)
		assert.True(t, passes(t, issuer, usual, early, rightAnswer))
		time.Sleep(time.Millisecond)
		assert.False(t, passes(t, issuer, usual, late, rightAnswer))
	})
}

func TestNeitherClientNorStoreSeesTheAnswer(t *testing.T) {
	store := &spy{Store: memstore.New(memstore.Options{})}
	issuer := newIssuer(store)
	issued, err := issuer.Issue(t.Context(), usual)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"image": "picture", "token": issued["token"], "expires_in": "120"}, issued)

	issue(t, issuer, usual)
	require.Len(t, store.puts, 2)
	assert.NotEqual(t, store.puts[0].Tag, store.puts[1].Tag, "equal answers must not look equal")
}

// The numbers were worked out apart from this package, with Python's hashlib and hmac.
func TestTheStoredFormatIsPinned(t *testing.T) {
	store := memstore.New(memstore.Options{})
	put := stores.Op{Verb: stores.Put, ID: stores.ID([]byte("\xfc\xaf\x7f\x20\xb8\x73\xa5\x65\x19\x22\xff\x32\x1e\x6d\x9b\x1a")), Tag: 319885517975312, For: time.Minute}
	require.NoError(t, store.Apply(t.Context(), []stores.Op{put}))
	assert.True(t, passes(t, newIssuer(store), usual, "ABCDEFGHIJKLMNOPQRSTUVWXYZ", rightAnswer))
}

func TestAnOutageIsNoPass(t *testing.T) {
	t.Parallel()
	site, puzzles := shared.Redis.Site(t), 0
	store := site.Open()
	token := issue(t, newIssuer(store), usual)
	issuer := challenge.MustNew(challenge.Options{Store: store, Logger: quiet, Puzzle: func(ctx context.Context) (challenge.Puzzle, error) {
		puzzles++
		return fixedPuzzle(ctx)
	}})
	site.Stall()

	passed, err := issuer.Check(t.Context(), usual, token, rightAnswer)
	assert.Error(t, err)
	assert.False(t, passed)
	issued, err := issuer.Issue(t.Context(), usual)
	assert.Error(t, err)
	assert.Nil(t, issued)
	assert.Zero(t, puzzles)
}

func TestNobodyUsesUpEverybodysBudget(t *testing.T) {
	for _, c := range []struct {
		name, format, bystander string
		want                    int
	}{
		{"one /64", "2001:db8::%x:%x", "2001:db8:0:1::", 2},
		{"one /48", "2001:db8:0:%x%02x::", "2001:db8:1::", 20},
		{"one /32", "2001:db8:%x%02x::", "3fff::", 50},
		{"one /16", "198.18.%[2]d.%[1]d", "198.19.0.1", 50},
		{"everybody", "3fff:%x%02x::", "", 500},
	} {
		synctest.Test(t, func(t *testing.T) {
			puzzles, issued := 0, 0
			issuer := challenge.MustNew(challenge.Options{
				Budget: challenge.Budget{PerClient: 2, Total: 500},
				Puzzle: func(ctx context.Context) (challenge.Puzzle, error) {
					puzzles++
					return fixedPuzzle(ctx)
				},
			})
			client := func(i int) core.Scope { return from(fmt.Sprintf(c.format, i/256, i%256)) }
			for i := range 1000 {
				got, err := issuer.Issue(t.Context(), client(i))
				require.NoError(t, err)
				if got != nil {
					issued++
				}
			}
			assert.Equal(t, c.want, issued, c.name)
			assert.Equal(t, c.want, puzzles, c.name)
			if c.bystander != "" {
				issue(t, issuer, from(c.bystander))
			}
			time.Sleep(challenge.Lifetime)
			issue(t, issuer, client(0))
		})
	}
}

func TestMadeUpTokensSoonStopReachingTheStore(t *testing.T) {
	store := &spy{Store: memstore.New(memstore.Options{})}
	issuer := challenge.MustNew(challenge.Options{Puzzle: fixedPuzzle, Store: store, StoreTimeout: time.Minute})
	for i := range 300 {
		assert.False(t, passes(t, issuer, usual, fmt.Sprint(i), rightAnswer))
	}
	assert.Len(t, store.takes, 100)
}

func TestVerifyFindsTheAnswerAndLeavesTheBody(t *testing.T) {
	const form, fields = "application/x-www-form-urlencoded", "challenge_token=TOKEN&challenge_answer=kq7-strasse"
	issuer := newIssuer(nil)
	for name, c := range map[string]struct {
		query, contentType, body string
		inHeaders, want, refused bool
	}{
		"query": {query: fields, want: true},
		"form":  {contentType: form, body: fields, want: true},
		"JSON":  {contentType: "application/json", body: `{"challenge_token":"TOKEN","challenge_answer":"kq7-strasse"}`, want: true},
		"multipart": {contentType: "multipart/form-data; boundary=b", want: true, body: "--b\r\n" +
			"Content-Disposition: form-data; name=challenge_token\r\n\r\nTOKEN\r\n--b\r\n" +
			"Content-Disposition: form-data; name=challenge_answer\r\n\r\nkq7-strasse\r\n--b--\r\n"},
		"headers beside XML": {contentType: "application/xml", body: "<a/>", inHeaders: true, want: true},
		"nothing":            {contentType: form, body: "username=demo"},
		"XML":                {contentType: "application/xml", body: "<a/>"},
		"a large body":       {contentType: "image/png", body: strings.Repeat("x", 2<<20)},
		"two answers":        {contentType: form, body: fields + "&challenge_answer=other", refused: true},
	} {
		token := issue(t, issuer, usual)
		body := strings.ReplaceAll(c.body, "TOKEN", token)
		r := httptest.NewRequest(http.MethodPost, "/?"+strings.ReplaceAll(c.query, "TOKEN", token), strings.NewReader(body))
		r.Header.Set("Content-Type", c.contentType)
		if c.inHeaders {
			r.Header.Set("Challenge-Token", token)
			r.Header.Set("Challenge-Answer", rightAnswer)
		}
		passed, err := issuer.Verify(r, usual)
		assert.Equal(t, c.want, passed, name)
		if c.refused {
			assert.ErrorAs(t, err, new(*core.Problem), name)
		} else {
			assert.NoError(t, err, name)
		}
		left, err := io.ReadAll(r.Body)
		require.NoError(t, err)
		assert.True(t, body == string(left), name)
	}
}

func TestAFaultyPuzzleIsNotIssued(t *testing.T) {
	for want, c := range map[string]struct {
		puzzle challenge.Puzzle
		err    error
	}{
		"no font":                       {err: errors.New("no font")},
		"blank":                         {puzzle: challenge.Puzzle{Answer: " "}},
		`Prompt["text"] is the Answer,`: {puzzle: challenge.Puzzle{Prompt: map[string]string{"text": "ABC"}, Answer: "abc"}},
	} {
		issued, err := challenge.MustNew(challenge.Options{
			Puzzle: func(context.Context) (challenge.Puzzle, error) { return c.puzzle, c.err },
		}).Issue(t.Context(), usual)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, issued)
	}
}

func TestWrongOptionsAreNamed(t *testing.T) {
	for name, options := range map[string]challenge.Options{
		"Puzzle":           {},
		"Budget.PerClient": {Puzzle: fixedPuzzle, Budget: challenge.Budget{PerClient: -1}},
		"Budget.Total":     {Puzzle: fixedPuzzle, Budget: challenge.Budget{Total: 999}},
		"Secret":           {Puzzle: fixedPuzzle, Secret: "short"},
		"StoreTimeout":     {Puzzle: fixedPuzzle, StoreTimeout: 250},
	} {
		_, err := challenge.New(options)
		assert.ErrorContains(t, err, "challenge: Options."+name+": ")
		assert.Panics(t, func() { challenge.MustNew(options) })
	}
}
