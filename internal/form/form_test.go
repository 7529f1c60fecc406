package form

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	encoded = "application/x-www-form-urlencoded"
	parts   = "multipart/form-data; boundary=b"
	asJSON  = "application/json"
)

func post(contentType, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	return r
}

func part(headers, value string) string {
	return "--b\r\nContent-Disposition: form-data; " + headers + "\r\n\r\n" + value + "\r\n"
}

// Each has a content type, a body, and the values of user.name or "unreadable".
var bodies = [][3]string{
	{encoded, "a=1&user.name=Ann+B%2e", "Ann B."}, {encoded, "user%5Bname%5D=a&+USER_NAME%00x=b&user[name][0]=c&user[name][]=d", "a|b|c|d"},
	{encoded, "user.name=100%&username=x&user.name2=x", "100%"}, {encoded, "a=1;user.name=a", "a"}, {"", "user.name=a", "a"},
	{encoded + "; charset=UTF-8", "user.name=a", "a"}, {encoded + "; charset=ibm037", "a", "unreadable"}, {"text/plain", "user.name=a", ""},
	{encoded, strings.Repeat("a", MaxSize+1), "unreadable"}, {"image/png", strings.Repeat("a", MaxSize+1), ""},

	{asJSON, `{"name": "x", "user": {"n\u0061me": "a", "NAME": 7, "other": [{}]}, "user_name": ["b"]} trailing`, "a|7|b"},
	{asJSON, `[{"user": {"name": {"$eq": "a"}}}]`, "a"}, {asJSON, `{"next": "/?a&user.name=x", "user": null}`, ""}, {asJSON, "", ""},
	{"image/png", "\ufeff " + `{"uſer": {"name": "a"}}`, "a"}, {"image/png", strings.Repeat(" ", MaxSize+1) + "{}", "unreadable"},
	{asJSON, `{"a": NaN, "user.name": "a"}`, "unreadable"}, {asJSON, "\xff\xfe{\x00", "unreadable"}, {asJSON, strings.Repeat("[", 100_000), "unreadable"},

	{parts, part(`name="file"; filename="a;b.txt"`, "user.name=x") + part(`name="user[name]"`, "a") + "--b--\r\n", "a"},
	{`multipart/form-data; boundary="b"`, part("name=user.name", "a") + "--b--", "a"},
	{parts, part(`name="x"; name*=utf-8''user.name`, "a") + "--b--\r\n", "unreadable"},
	{parts, part(`name="x"`+"\r\nContent-Disposition: form-data; name=user.name", "a") + "--b--\r\n", "unreadable"},
	{parts, part(`name="user.name"`+"\r\nContent-Transfer-Encoding: base64", "YQ==") + "--b--\r\n", "unreadable"},
	{parts, part(`name="x"`, "x\n"+part(`name="user.name"`, "a")) + "--b--\r\n", "unreadable"},
	{parts, part(`name="user.name"`, "a"), "unreadable"}, {"multipart/form-data; x-boundary=c; boundary=b", "--b--\r\n", "unreadable"},
}

func TestEveryValueIsFoundAndTheBodyStaysWhole(t *testing.T) {
	for _, c := range bodies {
		r := post(c[0], c[1])
		for range 2 {
			values, err := Values(r, "user.name")
			if err != nil {
				values = []string{"unreadable"}
			}
			assert.Equal(t, c[2], strings.Join(values, "|"), "%.100q", c[1])
		}
		rest, err := io.ReadAll(r.Body)
		require.NoError(t, err)
		assert.True(t, c[1] == string(rest), "%.100q", c[1])
	}
}

func TestAFormThatHasBeenParsedIsUsed(t *testing.T) {
	for contentType, body := range map[string]string{encoded: "log=a", parts: part(`name="log"`, "a") + "--b--\r\n"} {
		r := post(contentType, body)
		require.Equal(t, "a", r.FormValue("log"))
		values, err := Values(r, "log")
		require.NoError(t, err)
		assert.Equal(t, []string{"a"}, values)
	}
}

func TestIDs(t *testing.T) {
	id := func(name string, values ...string) string {
		id, err := ID(name, values)
		if err != nil {
			return err.Error()
		}
		return id
	}
	assert.Equal(t, "ann smith", id("username", " Ann\t Smith\n", "ANN ſMI\u200bTH"))
	assert.Equal(t, ErrRepeated.Error(), id("username", "bob", "", "ann"))
	assert.Equal(t, "ann", id("username", "", "ann", " "))
	assert.Empty(t, id("token"))
	for _, name := range []string{"pwd", "user[password]", "login_token", "otp", "q"} {
		assert.Regexp(t, `^sha256-[0-9a-f]{24}$`, id(name, "secret"), name)
	}
	assert.Regexp(t, `^sha256-`, id("email", strings.Repeat("a", maxShown+1)))
}

// Whatever net/http gives a handler has been found, or the request is refused.
func FuzzValues(f *testing.F) {
	for _, c := range bodies {
		if len(c[1]) < 1000 {
			f.Add(c[0], c[1])
		}
	}
	f.Fuzz(func(t *testing.T, contentType, body string) {
		r := post(contentType, body)
		values, err := Values(r, "user.name")
		_ = r.ParseMultipartForm(MaxSize) // It keeps what it has read before an error.
		if err == nil {
			assert.Subset(t, values, r.PostForm["user.name"])
		}
	})
}
