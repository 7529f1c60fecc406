package client

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/rateheader"
)

// A window estimates a limit from the count that showed the most room. The first
// request of a window shows all of the limit, and the whole time that it lasts.
type window struct {
	roomiest count

	// fractional is set once the server has refused a request that went when
	// untilReset said: its windows are not the whole seconds that they seemed.
	fractional bool
}

// longestTrimmed is the reset beyond which a second is not worth risking a refusal for.
const longestTrimmed = 10 * time.Second

func (w *window) observe(c count) {
	best := w.roomiest
	otherLimit := c.name != best.name || c.limit != best.limit
	if otherLimit || c.remaining > best.remaining || c.remaining == best.remaining && c.reset > best.reset {
		w.roomiest = c
	}
}

// length is at least a second, which is the least that most headers can express.
func (w *window) length() time.Duration {
	length := w.roomiest.reset
	if w.roomiest.form == rateheader.AsUnixTime {
		// The reset is rounded up and Date is rounded down, which adds a second.
		length -= time.Second
	}
	return max(length, time.Second)
}

// spacing is the time between requests that use the limit evenly. It is a
// twentieth longer than that, because requests do not arrive as evenly as they go.
func (w *window) spacing() time.Duration {
	return (w.length() + w.length()/20) / time.Duration(w.roomiest.remaining+1)
}

// outdated reports whether quota has probably returned since the server made c,
// given how long the request took.
func (w *window) outdated(c count, took time.Duration) bool {
	ranOut := c.form == rateheader.AsDelay && took > c.reset
	perSecond := w.length() == time.Second && w.untilReset(c) <= time.Second
	return ranOut || perSecond && took > w.spacing()
}

// untilReset returns c.reset, less the second that rounding added if the window
// shows it. To wait that second too would halve a limit that is per second.
func (w *window) untilReset(c count) time.Duration {
	first := w.roomiest
	sawFirstRequest := first.form == rateheader.AsUnixTime && first.remaining == first.limit-1
	fits := c.limit == first.limit && c.reset <= first.reset && first.reset <= longestTrimmed
	if sawFirstRequest && fits && !w.fractional {
		return min(c.reset, w.length())
	}
	return c.reset
}
