package adapter_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// A handler belongs to a small framework that turns errors into responses.
type handler func(*call) error

type call struct {
	writer  http.ResponseWriter
	request *http.Request
}

// limit adapts a rule to that framework.
func limit(rule *ratelimit.Rule, next handler) handler {
	return func(c *call) error {
		v := rule.Check(c.writer.Header(), c.request)
		if _, refused := v.Refusal(); refused {
			defer v.Done()
			v.Refuse(c.writer)
			return nil
		}

		w := adapter.NewWriter(c.writer, v, nil)
		defer w.Done()
		c.writer, c.request = w, v.Request()
		return w.Serve(func() error { return next(c) })
	}
}

// The rule counts only failed logins, although the framework writes their status
// after the middleware has returned.
func Example() {
	failures := ratelimit.New(ratelimit.Config{}).
		Rule("login", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(2))).
		CountIf(func(status int) bool { return status == http.StatusUnauthorized })
	logIn := limit(failures, func(c *call) error {
		if c.request.Header.Get("Password") != "right" {
			return errors.New("wrong password")
		}
		return nil
	})

	for _, password := range []string{"right", "wrong", "right", "wrong", "wrong"} {
		response := httptest.NewRecorder()
		c := &call{response, httptest.NewRequest(http.MethodPost, "/login", nil)}
		c.request.Header.Set("Password", password)
		if err := logIn(c); err != nil {
			http.Error(c.writer, err.Error(), http.StatusUnauthorized)
		}
		fmt.Println(password, response.Code)
	}
	// Output:
	// right 200
	// wrong 401
	// right 200
	// wrong 401
	// wrong 429
}
