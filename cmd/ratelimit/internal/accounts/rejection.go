package accounts

import (
	"fmt"
	"log/slog"
	"time"
)

// A rejection says why a source has no account for a credential.
type rejection struct {
	reason string // one of a fixed few; empty if it is not worth logging
	found  string // what the token has in place of what is wanted, if that is no secret

	elsewhere bool // the credential may well be for another source
}

func (r *rejection) Error() string { return r.reason }

// notMine is for a credential of another kind.
var notMine = &rejection{elsewhere: true}

// closer returns the one of two rejections that says more. The first may be nil.
func closer(a, b *rejection) *rejection {
	if a == nil || a == notMine || a.elsewhere && !b.elsewhere {
		return b
	}
	return a
}

// log does nothing for a nil rejection.
func (r *rejection) log() {
	if r != nil && r.reason != "" && isDue(r.reason) {
		slog.Warn("a token was rejected", "reason", r.reason, "found", fmt.Sprintf("%.200s", r.found))
	}
}

const logEvery = 10 * time.Second

var lately cache[string, bool]

// isDue reports whether it is time to log a message again.
func isDue(message string) bool {
	_, logged := lately.get(message)
	if !logged {
		lately.put(message, true, logEvery)
	}
	return !logged
}
