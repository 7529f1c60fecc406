package answer

import (
	_ "embed"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A Page is the HTML that a browser gets for a refusal. It may have the placeholders of [Page.Refuse].
type Page string

// DefaultPage is the one without refusal_page.
//
//go:embed page.html
var DefaultPage Page

// WantsPage reports whether a browser is going to show the response. A script's request accepts anything, and does not name HTML.
func WantsPage(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("Accept"), "text/html")
}

// Refuse is a value for [ratelimit.Rule.OnRefused]. Nothing in the page comes from the request.
func (p Page) Refuse(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
	title, advice := "Too many requests", "Please try again in "+inWords(d.RetryAfter)+"."
	seconds := strconv.Itoa(roundedUp(d.RetryAfter, time.Second))
	if d.RetryAfter == ratelimit.Forever {
		title, advice, seconds = "Request refused", "Waiting will not help. Please contact the site's owner.", ""
	}
	switch d.Status() {
	case http.StatusServiceUnavailable:
		title = "The site is busy"
	case http.StatusBadRequest:
		title, advice = "The form cannot be read", "Please go back, check what you have entered, and send it again."
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(d.Status())
	placeholders := strings.NewReplacer("{{title}}", title, "{{advice}}", advice, "{{retry_after}}", seconds, "{{reason}}", string(d.Reason))
	_, _ = placeholders.WriteString(w, string(p))
}

// inWords rounds up, so that whoever follows the advice gets through.
func inWords(wait time.Duration) string {
	unit, name := time.Second, "second"
	switch {
	case wait > 48*time.Hour:
		unit, name = 24*time.Hour, "day"
	case wait > 90*time.Minute:
		unit, name = time.Hour, "hour"
	case wait > 90*time.Second:
		unit, name = time.Minute, "minute"
	}
	if n := roundedUp(wait, unit); n > 1 {
		return fmt.Sprintf("%d %ss", n, name)
	}
	return "1 " + name
}

func roundedUp(wait, unit time.Duration) int {
	return max(int(math.Ceil(float64(wait)/float64(unit))), 1)
}
