package field_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core/internal/field"
	"github.com/throttle/throttle/internal/testkit/messages"
)

const mebibyte = 1 << 20

func chunked(r *http.Request) *http.Request {
	r.ContentLength, r.TransferEncoding = -1, []string{"chunked"}
	return r
}

// accepted lists requests by the field's name and the value that Read must find.
func assertRefusal(t *testing.T, err error, status int, cause string) {
	t.Helper()
	var refusal *field.Error
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, status, refusal.Status)
	assert.Contains(t, refusal.Detail, cause)
	assert.NotRegexp(t, "admin|decoy", refusal.Detail)
}

func assertBody(t *testing.T, want string, r *http.Request) {
	t.Helper()
	assert.NoError(t, iotest.TestReader(r.Body, []byte(want)))
}

func assertAdmin(t *testing.T, r *http.Request, maxBytes int64) {
	t.Helper()
	got, err := field.Read(r, "username", maxBytes)
	require.NoError(t, err)
	assert.Equal(t, "admin", got)
}

func TestAccepted(t *testing.T) {
	for _, c := range messages.Accepted {
		for _, m := range c.Messages {
			requests := []*http.Request{m.Request()}
			if m.Body != "" {
				requests = append(requests, chunked(m.Request()))
			}
			for _, r := range requests {
				got, err := field.Read(r, c.Name, mebibyte)
				assert.NoError(t, err, "%q", m)
				assert.Equal(t, c.Want, got, "%q", m)
				assertBody(t, m.Body, r)
				assert.Nil(t, r.Form, "the handler parses the form itself")
			}
		}
	}
}

func TestRefused(t *testing.T) {
	for _, c := range messages.Refused {
		for _, m := range c.Messages {
			t.Run(c.Cause, func(t *testing.T) {
				r := m.Request()
				got, err := field.Read(r, c.Name, mebibyte)
				assert.Empty(t, got)
				assertRefusal(t, err, c.Status, c.Cause)
				assertBody(t, m.Body, r)
			})
		}
	}
}

func TestContentEncoding(t *testing.T) {
	r := messages.Post(messages.JSONType, `{"username":"admin"}`).Request()
	r.Header.Set("Content-Encoding", "Identity")
	assertAdmin(t, r, mebibyte)
	r.Header.Add("Content-Encoding", "gzip")
	assertAdmin(t, r, mebibyte) // earlier middleware has decompressed it
	r.Header.Add("Content-Encoding", "br")
	_, err := field.Read(r, "username", mebibyte)
	assertRefusal(t, err, 415, "compressed")

	r = messages.Post(messages.FormType, "\x1f\x8b&username=decoy").Request()
	r.Header.Set("Content-Encoding", "GZIP")
	_, err = field.Read(r, "username", mebibyte)
	assertRefusal(t, err, 415, "compressed")
}

// manyMembers returns a login of almost 1 MiB.
func manyMembers(member string) messages.Message {
	members := strings.Repeat(member+",", (mebibyte-100)/(len(member)+1))
	return messages.Post(messages.JSONType, "{"+members+`"username":"admin"}`)
}

func TestAllocationsDoNotGrowWithMembersOrRules(t *testing.T) {
	allocations := func(m messages.Message, reads int) float64 {
		return testing.AllocsPerRun(1, func() {
			r := m.Request()
			for range reads {
				assertAdmin(t, r, mebibyte)
			}
		})
	}
	assert.Less(t, allocations(manyMembers(`"Key":1`), 3), 200.0)
	for _, m := range []messages.Message{
		manyMembers(`"\u006bey":1`),
		messages.Post(messages.FormType, strings.Repeat("a=%31&", 5000)+"username=admin"),
		messages.Post(messages.MultipartType, messages.Parts(
			append(slices.Repeat([]string{`name="a"`, "1"}, 500), `name="username"`, "admin")...,
		)),
	} {
		assert.Less(t, allocations(m, 5), 1.5*allocations(m, 1), m.ContentType)
	}
}

// BenchmarkManyMembers compares three rules' reading with the handler's own.
func BenchmarkManyMembers(b *testing.B) {
	for name, m := range map[string]messages.Message{
		"plain":   manyMembers(`"key":1`),
		"escaped": manyMembers(`"\u006bey":1`),
	} {
		b.Run(name+"/limiter", func(b *testing.B) {
			for b.Loop() {
				r := m.Request()
				for range 3 {
					_, err := field.Read(r, "username", mebibyte)
					require.NoError(b, err)
				}
			}
		})
		b.Run(name+"/handler", func(b *testing.B) {
			for b.Loop() {
				var login struct{ Username string }
				require.NoError(b, json.NewDecoder(m.Request().Body).Decode(&login))
			}
		})
	}
}

func TestSizeLimit(t *testing.T) {
	m := messages.Post(messages.FormType, "username=admin&pad="+strings.Repeat("x", 5000))
	size := int64(len(m.Body))
	assertAdmin(t, m.Request(), size)
	assertAdmin(t, chunked(m.Request()), size)
	assertAdmin(t, m.Request(), math.MaxInt64)

	for _, c := range []struct {
		r        *http.Request
		wantRead int
	}{{m.Request(), 0}, {chunked(m.Request()), 101}} {
		source := strings.NewReader(m.Body)
		c.r.Body = io.NopCloser(source)
		for range 2 {
			_, err := field.Read(c.r, "username", 100)
			assertRefusal(t, err, 413, "100 bytes")
		}
		assert.Equal(t, c.wantRead, len(m.Body)-source.Len())
		assertBody(t, m.Body, c.r)
	}

	r := m.Request()
	r.Body = http.MaxBytesReader(nil, r.Body, 50)
	_, err := field.Read(r, "username", mebibyte)
	assertRefusal(t, err, 413, "50 bytes")
}

func TestReadsShareOneBuffer(t *testing.T) {
	m := messages.Post(messages.JSONType, `{"username":"admin"}`)
	r := chunked(m.Request())
	_, err := field.Read(r, "username", 5)
	assertRefusal(t, err, 413, "5 bytes")
	buffered := r.Body
	assertAdmin(t, r, mebibyte)
	_, err = field.Read(r, "username", 5)
	assertRefusal(t, err, 413, "5 bytes")
	assert.Same(t, buffered, r.Body)

	assertBody(t, m.Body, r)
	assertAdmin(t, r, mebibyte) // the buffer outlives a reader between two limiters
}

func TestFailedReadReachesTheHandler(t *testing.T) {
	broken := errors.New("connection reset")
	r := chunked(messages.Post(messages.FormType, "").Request())
	r.Body = io.NopCloser(io.MultiReader(strings.NewReader("username=adm"), iotest.ErrReader(broken)))
	_, err := field.Read(r, "username", mebibyte)
	assertRefusal(t, err, 400, "could not be read")

	body, err := io.ReadAll(r.Body)
	assert.Equal(t, "username=adm", string(body))
	assert.ErrorIs(t, err, broken)
}

func TestFormParsedByEarlierMiddleware(t *testing.T) {
	for _, m := range []messages.Message{
		messages.Post(messages.FormType, "username=admin"),
		messages.Post(messages.MultipartType, messages.Parts(`name="username"`, "admin")),
	} {
		for _, parse := range []func(*http.Request){
			func(r *http.Request) { _ = r.ParseForm() },
			func(r *http.Request) { r.FormValue("csrf") },
		} {
			for _, r := range []*http.Request{m.Request(), chunked(m.Request())} {
				parse(r)
				assertAdmin(t, r, mebibyte)
			}
			r := m.WithQuery("username=decoy").Request()
			parse(r)
			_, err := field.Read(r, "username", mebibyte)
			assertRefusal(t, err, 400, "different values")
		}
	}
}

// No client can turn a sound order of middleware into a logged 500.
func TestBrokenFormParsedByEarlierMiddleware(t *testing.T) {
	for _, m := range []messages.Message{
		messages.Post(messages.FormType, "username=100%"),
		messages.Post(messages.FormType, "username=a;b"),
		messages.Post(messages.FormType, "&"),
		messages.Post(messages.MultipartType, "junk"), messages.Post(messages.MultipartType, messages.Parts()),
	} {
		r := m.WithQuery("username=decoy").Request()
		r.FormValue("csrf")
		_, err := field.Read(r, "username", mebibyte)
		assertRefusal(t, err, 400, "malformed")
	}
}

func TestBodyUsedUpByEarlierMiddleware(t *testing.T) {
	for _, contentType := range []string{messages.JSONType, messages.FormType, ""} {
		drained := func() *http.Request {
			r := messages.Post(contentType, `{"username":"admin"}`).WithQuery("username=decoy").Request()
			_, err := new(bytes.Buffer).ReadFrom(r.Body)
			require.NoError(t, err)
			return r
		}
		_, err := field.Read(drained(), "username", mebibyte)
		assert.ErrorContains(t, err, "read before the limiter")
		assert.NotErrorAs(t, err, new(*field.Error), "the server is at fault")

		_, err = field.Read(chunked(drained()), "username", mebibyte)
		assertRefusal(t, err, 400, "already been read")

		r := drained()
		require.NoError(t, r.ParseForm())
		_, err = field.Read(r, "username", mebibyte)
		assert.Error(t, err, "an empty form doesn't show that the body was empty")
	}
}

func TestFoldInteger(t *testing.T) {
	for text, want := range map[string]string{
		"42": "42", "0042": "42", "+42": "42", " 42\n": "42", "-042": "-42", "-0": "0",
		"018446744073709551615": "18446744073709551615",
		"":                      "", " ": " ", "4-2": "4-2", " admin": " admin", "042a": "042a",
	} {
		assert.Equal(t, want, field.FoldInteger(text), "%q", text)
	}
}

func TestCheckName(t *testing.T) {
	assert.NoError(t, field.CheckName("username"))
	assert.NoError(t, field.CheckName("user.email"))
	for _, name := range []string{"", ".", ".a", "a.", "a..b"} {
		assert.ErrorContains(t, field.CheckName(name), "empty", "%q", name)
	}
}
