// Package messages lists requests whose fields are hard to read. The field reader's
// tests check its answers, and tests/frameworks holds those against the frameworks' binders.
package messages

import (
	"net/http"
	"net/http/httptest"
	"strings"
)

// The content types that hold fields.
const (
	JSONType      = "application/json"
	FormType      = "application/x-www-form-urlencoded"
	MultipartType = "multipart/form-data; boundary=B"
)

// MaxRepeats is how often a request may give one field.
const MaxRepeats = 32

// A Message is the parts of a request that can hold a field.
type Message struct{ Method, Query, ContentType, Body string }

// Post returns a POST without a query.
func Post(contentType, body string) Message {
	return Message{Method: http.MethodPost, ContentType: contentType, Body: body}
}

// WithQuery returns m with a raw query.
func (m Message) WithQuery(query string) Message {
	m.Query = query
	return m
}

// Request returns a new request, whose body is unread.
func (m Message) Request() *http.Request {
	r := httptest.NewRequest(m.Method, "/", strings.NewReader(m.Body))
	r.URL.RawQuery = m.Query
	if m.ContentType != "" {
		r.Header.Set("Content-Type", m.ContentType)
	}
	return r
}

// Parts builds a multipart body from pairs of Content-Disposition parameters and content.
func Parts(pairs ...string) string {
	var body strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		body.WriteString("--B\r\nContent-Disposition: form-data; " + pairs[i] + "\r\n\r\n" + pairs[i+1] + "\r\n")
	}
	return body.String() + "--B--\r\n"
}

// Accepted lists messages in which the field called Name has the value Want.
var Accepted = []struct {
	Name, Want string
	Messages   []Message
}{
	{"username", "admin", []Message{
		{Method: http.MethodGet, Query: "username=admin"},
		{Method: http.MethodGet, Query: "UserName=%61dmin&bad=%zz&a;b"},
		{Method: http.MethodGet, ContentType: "application/xml", Query: "username=admin"},
		{Method: http.MethodGet, ContentType: JSONType, Body: `{"username":"admin"}`},
		{Method: http.MethodDelete, ContentType: MultipartType, Body: Parts(`name="username"`, "admin")},
		Post(JSONType, `{"password":"x","username":"admin","other":{"username":"decoy"},"list":[1e999]}`),
		Post(JSONType, "\ufeff \r\n{\"\\u0075sername\" : \"\\u0061dmin\"}\r\n"),
		Post(JSONType, `{"uſername":"admin"}`),
		Post(JSONType, `{"a\/b\/\/c":"}\"\\","\ud83c\udf38":[{"]":"["}],"user":"ann","n":-1 , "username":"admin"}`),
		Post(JSONType, `{"username":"admin","https:\/\/example.com\/":1,"App\\User":2,"C:\\":3,"Size (\")":4,"a\nb":":)"}`),
		Post(JSONType, `{"username":"admin","user":{"\/":"x"},"note":"{\"a\":\"\ud83c\"}","at":"::1"}`),
		Post(JSONType, `{`+strings.Repeat(`"tag":1,`, 2*MaxRepeats)+`"username":"admin"}`),
		Post(FormType, "username=&username=admin").WithQuery("username="),
		Post(JSONType, `{"username":"admin","USERNAME":"admin","username":null}`),
		Post(JSONType, `{"username":"admin"}`).WithQuery("username=admin"),
		Post("Application/JSON; charset=ISO-8859-1", `{"username":"admin"}`),
		Post("application/json; utf-8", `{"username":"admin"}`),
		Post("application/vnd.api+json", `{"username":"admin"}`),
		Post("text/plain;charset=UTF-8", `{"username":"admin"}`),
		Post("", `{"username":"admin"}`),
		Post(FormType, `{"username":"admin","password":"100%;&a=b"}`),
		Post(FormType+"; charset=UTF-8", "password=%7B&username=admin"),
		Post(FormType, "username=admin&username=admin&password=100%"),
		Post(MultipartType, Parts(`name="username"`, "admin", `name="photo"; filename="a.png"`, "\x89PNG")),
		Post(MultipartType, Parts(`name="username"; filename="a"`, "decoy", `name="username"; filename=""`, "admin")),
		Post(MultipartType, Parts("name*=UTF-8''%75sername\r\nContent-Transfer-Encoding: quoted-printable", "=61dmin")),
		Post("image/png", "\x89PNG").WithQuery("username=admin"),
		Post(JSONType, "").WithQuery("username=admin"),
	}},
	{"username", "", []Message{
		{Method: http.MethodGet},
		Post(JSONType, `{"username":null}`),
		Post(JSONType, `[{"username":"admin"}]`),
		Post(JSONType, `{"user":{"username":"admin"}}`),
		Post("text/plain", "username=admin"),
	}},
	{"user.email", "a@b.c", []Message{
		Post(JSONType, `{"email":"decoy","user":{"email":"a@b.c"}}`),
		Post(JSONType, `{"user":{"email":"a@b.c"},"USER":{"age":3},"user":null}`),
		Post(JSONType, `{"user.email":"a@b.c"}`),
		Post(FormType, "user.email=a@b.c&user=ann"),
		Post(FormType, "user%5Bemail%5D=a@b.c"),
		Post(FormType, "email=a@b.c"),
		Post(FormType, `user={"email":"a@b.c"}`),
	}},
	{"id", "42", []Message{
		Post(JSONType, `{"id":42}`), Post(JSONType, `{"id":"42"}`), Post(JSONType, `{"id":42.0}`),
		Post(JSONType, `{"id":4.2e1}`), Post(JSONType, `{"id":420E-1,"ID":42}`).WithQuery("id=42"),
	}},
	{"id", "0", []Message{Post(JSONType, `{"id":-0}`), Post(JSONType, `{"id":-0.0}`)}},
	{"id", "9007199254740993", []Message{Post(JSONType, `{"id":9007199254740993}`)}},
	{"id", "+042", []Message{Post(FormType, "id=%2B042"), Post(JSONType, `{"id":"+042"}`)}},
}

// Refused lists requests by the field's name, the status and the cause given.
// Refused lists messages that get Status when Name is read, with Cause in the detail.
var Refused = []struct {
	Name     string
	Status   int
	Cause    string
	Messages []Message
}{
	{"username", 400, "different values", []Message{
		Post(JSONType, `{"username":"decoy","USERNAME":"admin"}`),
		Post(JSONType, `{"username":"decoy","username":"admin"}`),
		Post(JSONType, `{"username":"decoy","uſername":"admin"}`),
		Post(JSONType, `{"username":"admin"}`).WithQuery("username=decoy"),
		Post(FormType, "username=admin").WithQuery("username=decoy"),
		Post(FormType, "username=decoy&Username=admin"),
		Post(FormType, `{"username":"admin","x":"&username=decoy&"}`),
		Post("text/plain", `{"username":"admin"}`).WithQuery("username=decoy"),
		Post(MultipartType, Parts(`name="username"`, "admin")).WithQuery("USERNAME=decoy"),
		Post(MultipartType, Parts(`name="username"`, "decoy", `name="username"`, "admin")),
		{Method: http.MethodGet, Query: "username=decoy", ContentType: JSONType, Body: `{"username":"admin"}`},
	}},
	// Each of these fools one of the codecs that Gin can be built with.
	{"username", 400, "different values", []Message{
		Post(JSONType, `{"username":"decoy","\u0075ser":"admin"}`),
		Post(JSONType, `{"username":"decoy","\u0055SERN":"admin"}`),
		Post(JSONType, `{"username":"decoy","\u523a`+"\u4e23\u4e1b\u4e00\U000fcb74\U000bb7b4"+`":"admin"}`),
	}},
	{"user.email", 400, "different values", []Message{
		Post(JSONType, `{"user":{"email":"decoy","emaİl":"admin"}}`),
		Post(JSONType, `{"user":{"email":"decoy","\u0065":"admin"}}`),
		Post(FormType, `email=decoy&user={"emaİl":"admin"}`),
	}},
	{"username", 400, "read differently", []Message{
		Post(JSONType, `{"username":"decoy","\/":0,":{":{"x":"","username":"admin"}}`),
		Post(JSONType, `{"username":"decoy","user":{"\/":0,":0},":":\"x","username":"admin"}}`),
		Post(JSONType, `{"username":"decoy","user":{"\n\\" :0," :0},":":\"x","username":"admin"}}`),
		// The backslash is the last byte of goccy/go-json's first buffer.
		Post(JSONType, `{"username":"decoy","user":{"`+strings.Repeat("p", 481)+`\":0},":":\"x","username":"admin"}}`),
		Post(JSONType, `{"username":"decoy","\ud800":0}`), Post(JSONType, `{"username":"decoy","user":{"\uDC00":0}}`),
	}},
	{"username", 400, "too many times", []Message{Post(FormType, strings.Repeat("username=admin&", MaxRepeats+1))}},
	{"user_name", 400, "different values", []Message{Post(FormType, "user_name=decoy&UserName=admin")}},
	{"user.email", 400, "different values", []Message{
		Post(JSONType, `{"user":{"email":"decoy"},"User":{"email":"admin"}}`),
		Post(FormType, "user.email=decoy&email=admin"),
		Post(FormType, `user.email=decoy&user=%C2%A0{"EMAIL":"admin"}`),
	}},
	{"username", 400, "malformed or followed", []Message{
		Post(JSONType, `{"username":"decoy"}{"username":"admin"}`),
		Post(JSONType, `{"username":"admin",`),
		Post(JSONType, "username=admin"),
		Post(JSONType, "\xff\xfe{\x00}\x00"),
		Post(JSONType, strings.Repeat(`{"a":`, 20_000)),
		Post(FormType, `{"username":"admin"}&username=decoy`),
		Post(MultipartType, `{"username":"admin"}`+"\r\n"+Parts(`name="username"`, "decoy")),
	}},
	{"username", 400, "string or a number", []Message{
		Post(JSONType, `{"username":["admin"]}`), Post(JSONType, `{"username":{"$ne":""}}`), Post(JSONType, `{"username":true}`),
	}},
	{"id", 400, "out of range", []Message{Post(JSONType, `{"id":1e999999999}`), Post(JSONType, `{"id":18446744073709551658}`)}},
	{"username", 400, "multipart", []Message{
		Post("multipart/form-data", Parts(`name="username"`, "admin")),
		Post(MultipartType, strings.TrimSuffix(Parts(`name="username"`, "admin"), "--B--\r\n")),
	}},
	{"username", 415, "Content-Type", []Message{
		Post("application/xml", "<a><username>admin</username></a>").WithQuery("username=decoy"),
		Post("text/xml; charset=utf-8", "<a><username>admin</username></a>"),
		Post("application/xml +json", `{"username":"decoy","x":"<a><username>admin</username></a>"}`),
		Post("application/yaml", "username: admin"),
		Post("application/x-yaml", `{"username":"admin"}`),
		Post("application/toml", `username = "admin"`),
		Post("application/msgpack", "\x81\xa8username\xa5admin"),
		Post("application/bson", "\x19\x00\x00\x00\x02username\x00\x06\x00\x00\x00admin\x00\x00"),
		Post("application/x-protobuf", "\x0a\x05admin"),
		Post("multipart/mixed; boundary=B", Parts(`name="username"`, "admin")),
	}},
}
