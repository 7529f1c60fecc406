package simulation

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file sends credentials through the auth throttle, which has its default settings.
const (
	failuresPerMinute = 20
	checksAtOnce      = 8
	checkTakes        = 30 * time.Millisecond
	rightSecret       = "right"
)

// A login is one credential. The wrong ones all differ and come from one address, and the right one comes from another.
type login struct {
	instance int
	secret   string
	span     span
	checked  bool // the verifier ran
	status   int
}

type loginKey struct{}

func loginHandler(limiter *ratelimit.Limiter) http.Handler {
	source := ratelimit.ByBasicAuth(func(ctx context.Context, user, secret string) (string, bool, error) {
		ctx.Value(loginKey{}).(*login).checked = true
		time.Sleep(checkTakes)
		return user, secret == rightSecret, nil
	})
	respond := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
	}
	return limiter.RequireAccount(source, respond(http.StatusUnauthorized))(respond(http.StatusOK))
}

// drawLogins returns an action that sends a burst of guesses at once, beside the right credential.
func (f *fleet) drawLogins(d dice, instance int) func() {
	logins := []*login{{instance: instance, secret: rightSecret}}
	for range d.between(1, 30) {
		logins = append(logins, &login{instance: d.IntN(len(f.instances)), secret: fmt.Sprint(d.Uint64())})
	}
	f.logins = append(f.logins, logins...)
	return func() {
		for _, l := range logins {
			f.running.Go(func() { l.send(f.instances[l.instance].logins) })
		}
	}
}

func (l *login) send(h http.Handler) {
	r := (&http.Request{Header: http.Header{}, RemoteAddr: "192.0.2.66:1"}).WithContext(context.WithValue(context.Background(), loginKey{}, l))
	if l.secret == rightSecret {
		r.RemoteAddr = "192.0.2.7:1"
	}
	r.SetBasicAuth("alice", l.secret)
	w := httptest.NewRecorder()
	l.span.from = time.Now()
	h.ServeHTTP(w, r)
	l.span.to, l.status = time.Now(), w.Code
}

// checkLogin sees that guessing is limited whatever the store does, and that it costs no other address its way in.
func (l *ledger) checkLogin(this *login) {
	if this.secret == rightSecret {
		if this.status != http.StatusOK {
			l.failf(record{}, this.span.to, "the right credential got %d", this.status)
		}
		return
	}
	var here, everywhere, atMost int // guesses that were checked in the minute before this one
	for _, other := range l.logins {
		if !other.checked || other.secret == rightSecret || other.span.from.After(this.span.to) {
			continue
		}
		atMost++
		if !other.span.to.After(this.span.to) && this.span.to.Sub(other.span.from) < time.Minute {
			everywhere++
			if other.instance == this.instance {
				here++
			}
		}
	}
	healthy := !l.anyDisturbed(this.span.since(time.Minute))
	switch {
	case this.checked && healthy && everywhere > failuresPerMinute+checksAtOnce*l.instances:
		l.failf(record{}, this.span.to, "%d guesses were checked in a minute", everywhere)
	case this.checked && here > (failuresPerMinute+checksAtOnce)*(1+len(l.faults)): // A fault may lose what was counted during it.
		l.failf(record{}, this.span.to, "instance %d checked %d guesses in a minute", this.instance, here)
	case this.checked != (this.status == http.StatusUnauthorized), !this.checked && atMost < failuresPerMinute:
		l.failf(record{}, this.span.to, "a guess got %d after at most %d others", this.status, atMost)
	}
}
