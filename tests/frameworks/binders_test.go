package frameworks_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/messages"
)

// login has the kinds of field that handlers bind: plain, known to Gin's form
// binder by its Go name only, nested, and integer.
type login struct {
	Username string `json:"username" form:"username" query:"username" xml:"username" yaml:"username" toml:"username"`
	UserName string `json:"user_name"`
	User     struct {
		Email string `json:"email" form:"email" query:"email"`
	} `json:"user"`
	ID int64 `json:"id" form:"id" query:"id"`
}

var names = []string{"username", "user_name", "user.email", "id"}

func (l *login) get(name string) string {
	if name == "id" && l.ID != 0 {
		return strconv.FormatInt(l.ID, 10)
	}
	return map[string]string{"username": l.Username, "user_name": l.UserName, "user.email": l.User.Email}[name]
}

// A handler returns the value that it would act on, or "" for none.
type handler func(r *http.Request, name string) string

// binds ignores the binder's error, as a careless handler would, except for an
// integer: two codecs store the 4 of 4.2e1 before they fail.
func binds(bind func(*http.Request, *login) error) handler {
	return func(r *http.Request, name string) string {
		var l login
		if err := bind(r, &l); err != nil {
			l.ID = 0
		}
		return l.get(name)
	}
}

func ginBinds(b binding.Binding) handler {
	return binds(func(r *http.Request, l *login) error { return b.Bind(r, l) })
}

func newHandlers() map[string]handler {
	v4, v5 := echo4.New(), echo5.New()
	return map[string]handler{
		"gin":       binds(func(r *http.Request, l *login) error { return (&gin.Context{Request: r}).ShouldBind(l) }),
		"gin JSON":  ginBinds(binding.JSON),
		"gin form":  ginBinds(binding.Form),
		"gin query": ginBinds(binding.Query),
		"echo 4":    binds(func(r *http.Request, l *login) error { return v4.NewContext(r, httptest.NewRecorder()).Bind(l) }),
		"echo 5":    binds(func(r *http.Request, l *login) error { return v5.NewContext(r, httptest.NewRecorder()).Bind(l) }),
		"json.Decoder": binds(func(r *http.Request, l *login) error {
			return json.NewDecoder(r.Body).Decode(l)
		}),
		"json.Unmarshal into a map": func(r *http.Request, name string) string {
			body, _ := io.ReadAll(r.Body)
			var object map[string]any
			_ = json.Unmarshal(body, &object)
			// Beyond 2^53 a float64 no longer holds what the client sent.
			if number, ok := object[name].(float64); ok && number != 0 && max(number, -number) < 1<<53 {
				return strconv.FormatFloat(number, 'f', -1, 64)
			}
			text, _ := object[name].(string)
			return text
		},
		"FormValue":     (*http.Request).FormValue,
		"PostFormValue": (*http.Request).PostFormValue,
	}
}

// A reader finds out which values a limiter counts for a field.
type reader struct {
	limiter *core.Limiter
	values  []string
}

func newReader(name string) *reader {
	rd := &reader{}
	// An identity is shown every spelling, and values that it folds into one aren't refused.
	key := core.Identity(core.Field(name), func(value string) (string, error) {
		rd.values = append(rd.values, value)
		return "one", nil
	})
	rd.limiter = core.MustNew(core.Config{Rules: []core.Rule{{Key: key, Limit: core.FixedWindow(1e9, time.Second)}}})
	return rd
}

// read reports false if core.Field refuses r. A missing value is no refusal of the field's.
func (rd *reader) read(r *http.Request) (values []string, ok bool) {
	rd.values = nil
	w := httptest.NewRecorder()
	_, ok = rd.limiter.Admit(w, core.NewRequest(r, nil, nil))
	return rd.values, ok || strings.Contains(w.Body.String(), "is missing or empty")
}

// A comparison holds core.Field to its rule: unless it refuses, a handler that runs
// after it gets one of the values that it saw, or none.
type comparison struct {
	readers  map[string]*reader
	handlers map[string]handler
}

func newComparison() comparison {
	c := comparison{readers: map[string]*reader{}, handlers: newHandlers()}
	for _, name := range names {
		c.readers[name] = newReader(name)
	}
	return c
}

// run returns the handlers that got a value.
func (c comparison) run(t *testing.T, m messages.Message, parsedEarlier bool) (reached []string) {
	for name, reader := range c.readers {
		for label, handle := range c.handlers {
			r := m.Request()
			if parsedEarlier {
				r.FormValue("csrf")
			}
			counted, ok := reader.read(r)
			if !ok {
				break
			}
			got := strings.TrimSpace(handle(r, name)) // as Field does
			if got == "" {
				continue
			}
			if name == "id" {
				got = foldInteger(got)
				for i := range counted {
					counted[i] = foldInteger(counted[i])
				}
			}
			require.Contains(t, counted, got, "%s reads another %s from %q", label, name, m)
			reached = append(reached, label)
		}
	}
	return reached
}

func foldInteger(text string) string {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	return text
}

var methods = []string{http.MethodPost, http.MethodGet, http.MethodPut, http.MethodDelete, http.MethodHead, "QUERY"}

func seeds() (all []messages.Message) {
	for _, c := range messages.Accepted {
		all = append(all, c.Messages...)
	}
	for _, c := range messages.Refused {
		all = append(all, c.Messages...)
	}
	return all
}

// The Makefile runs the seeds under each of Gin's JSON build tags as well.
func FuzzReadAgreesWithBinders(f *testing.F) {
	for _, m := range seeds() {
		for method := range methods {
			f.Add(uint8(method), m.Query, m.ContentType, m.Body, method == 2)
		}
	}
	c := newComparison()
	f.Fuzz(func(t *testing.T, method uint8, query, contentType, body string, parsedEarlier bool) {
		m := messages.Message{Method: methods[int(method)%len(methods)], Query: query, ContentType: contentType, Body: body}
		c.run(t, m, parsedEarlier)
	})
}

// A handler that never got a value would agree with anything.
func TestSeedsReachEveryHandler(t *testing.T) {
	c := newComparison()
	var reached []string
	for _, m := range seeds() {
		reached = append(reached, c.run(t, m, false)...)
	}
	for label := range c.handlers {
		require.Contains(t, reached, label)
	}
}

// If these counted as refused, a value that only a handler finds would go unnoticed.
func TestMissingAndRivalValuesAreCompared(t *testing.T) {
	for form, want := range map[string][]string{"other=a": nil, "username=a&username=b": {"a", "b"}} {
		values, ok := newReader("username").read(messages.Post(messages.FormType, form).Request())
		assert.True(t, ok, form)
		assert.ElementsMatch(t, want, values, form)
	}
}

// Mutating bytes seldom gives a request with two well-formed rival values, so
// this target assembles requests from pieces.
func FuzzAssembledRequests(f *testing.F) {
	requests := rapid.Custom(assemble)
	for seed := range 300 {
		f.Add(seed)
	}
	c := newComparison()
	f.Fuzz(func(t *testing.T, seed int) {
		c.run(t, requests.Example(seed), seed%4 == 0)
	})
}

func assemble(t *rapid.T) messages.Message {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
	key := func() string {
		return pick("username", "Username", "uſername", "user_name", "UserName", "user", "User", "email", "EMAIL", "user.email", "id", "ID", "x",
			`\u0075ser`, `\u0075`, `user\u005f`, `\u0069`, "emaİl", "İd", `x\/y`)
	}
	member := func() string {
		return `"` + key() + `":` + pick(`"a"`, `"b"`, "7", "7.0", "null", `{"email":"a"}`, `{"Email":"b"}`, `{"\u0065m":"b"}`, `"&username=b&"`)
	}
	value := func() string { return pick("a", "b", "7", "07", "+7", "", `{"email":"b"}`, ` {"email":"a"}`) }
	form := func() string { return key() + "=" + value() + pick("&", ";") + key() + "=" + value() }
	object := "{" + member() + "," + member() + "}"
	multipart := messages.Parts(`name="`+key()+`"`+pick("", `; filename="f"`), value(), `name="`+key()+`"`, value())

	m := rapid.SampledFrom([]messages.Message{
		messages.Post(messages.JSONType, object),
		messages.Post(messages.FormType, form()),
		messages.Post(messages.MultipartType, multipart),
	}).Draw(t, "")
	m.Method = pick(methods...)
	m.Query = pick("", key()+"="+value())
	m.ContentType = pick(m.ContentType, m.ContentType, m.ContentType+";x", m.ContentType+" x",
		"", messages.FormType, "text/plain", "application/yaml")
	m.Body += pick("", "", "\n", "&"+form(), object)
	return m
}
