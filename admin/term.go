package admin

import (
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A term is the part of a body that says how long a ban or a boost lasts. It has one of its fields.
type term struct {
	Duration string `json:"duration"`
	Until    *int64 `json:"until"` // Unlike a duration, it does not move the end when it is sent again.
}

// length returns the time from now to the end, or Forever.
func (t term) length() (time.Duration, error) {
	if t.Until == nil {
		return parseBanDuration(t.Duration)
	}
	if t.Duration != "" {
		return 0, badRequest(`Give either "duration" or "until", and not both.`)
	}
	now := time.Now()
	if *t.Until <= now.Unix() || *t.Until > now.Add(protocol.MaxDuration).Unix() {
		return 0, badRequest(`"until" must be in Unix seconds, and within the next ten years.`)
	}
	return max(time.Unix(*t.Until, 0).Sub(now), time.Millisecond), nil
}

func (t term) logAttr() slog.Attr {
	if t.Until != nil {
		return slog.Time("until", time.Unix(*t.Until, 0).UTC())
	}
	return slog.String("duration", t.Duration)
}

func parseBanDuration(text string) (time.Duration, error) {
	if text == "forever" {
		return ratelimit.Forever, nil
	}
	duration, err := time.ParseDuration(text)
	// The window of a limit may also be in days or weeks, as in the limits file.
	if limit, limitErr := ratelimit.ParseLimit("1/" + text); err != nil && limitErr == nil && limit == ratelimit.Per(1, limit.Window()) {
		duration, err = limit.Window(), nil
	}
	if err != nil || duration < time.Second || duration > protocol.MaxDuration {
		return 0, badRequest(`"duration" must be "forever", or from a second to ten years, such as "90m", "24h" or "7d".`)
	}
	return duration, nil
}
