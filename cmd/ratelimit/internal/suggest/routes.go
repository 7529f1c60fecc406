package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A Route is one that needs a rule of its own.
type Route struct {
	Rule     string `json:"rule"`
	Pattern  string `json:"pattern"`
	Kind     Kind   `json:"kind"`
	Requests int    `json:"requests"`
	Why      string `json:"why"`
}

// A Kind is a reason for a rule.
type Kind string

// The kinds of route. The general rule applies to the first two as well, and skips the third.
const (
	Login Kind = "login" // takes credentials, so it needs a tighter limit
	Slow  Kind = "slow"  // is costly, so it needs a tighter limit
	Busy  Kind = "busy"  // is called so often that it would loosen the general limit
)

const (
	maxPatterns    = 50_000 // that are counted at once
	maxOfEachKind  = 3
	enoughRequests = 10 // to judge a route by
	enoughCallers  = 5

	slowAtLeast = 500 * time.Millisecond
	slowFactor  = 5    // times the mean of the other routes
	busyShare   = 0.15 // of all requests
	busyFactor  = 4    // times what a caller sends to all other routes
)

// routeStats are the totals of one pattern.
type routeStats struct {
	pattern          string
	requests, failed int
	denied, missing  int // of those that failed
	duration         time.Duration
}

// findRoutes returns the routes that need a rule of their own.
func findRoutes(log *accesslog.Log, callers *replay.Callers, keys *replay.Keys) ([]Route, error) {
	stats, total, err := countRoutes(log)
	if err != nil {
		return nil, err
	}
	routes := []Route{}
	add := func(s routeStats, kind Kind, why string) {
		if ofKind := slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return r.Kind != kind }); len(ofKind) < maxOfEachKind {
			routes = append(routes, Route{Rule: ruleName(s.pattern, routes), Pattern: s.pattern, Kind: kind, Requests: s.requests, Why: why})
		}
	}
	var large []routeStats
	for _, s := range stats {
		mean, meanOfOthers := s.duration/time.Duration(s.requests), (total-s.duration)/time.Duration(max(log.Requests-s.requests, 1))
		switch {
		case s.requests < enoughRequests || s.missing*2 > s.requests: // Scanners ask for logins that a site does not have.
		case s.takesCredentials() && s.denied == 0:
			add(s, Login, "it seems to take credentials")
		case s.takesCredentials():
			add(s, Login, fmt.Sprintf("it seems to take credentials, and %d of its %d requests got 401 or 403", s.denied, s.requests))
		case mean >= slowAtLeast && mean >= slowFactor*meanOfOthers && s.requests < log.Requests:
			add(s, Slow, fmt.Sprintf("it takes %v on average, and the other routes %v", mean.Round(time.Millisecond), meanOfOthers.Round(time.Millisecond)))
		case float64(s.requests) >= busyShare*float64(log.Requests) && s.failed*2 < s.requests:
			large = append(large, s)
		}
	}

	byCaller, err := countByCaller(log, callers, keys, large)
	for i, s := range large {
		on, users := median(byCaller, func(c callerCounts) uint32 { return c.toRoute[i] })
		off, _ := median(byCaller, func(c callerCounts) uint32 { return c.all - c.toRoute[i] })
		// Only static files are busy for a minority. Any other such route is one that is being flooded.
		isAsset := strings.HasPrefix(s.pattern, "/")
		if (isAsset || users*3 > keys.Len()) && off > 0 && on >= max(busyFactor*off, enoughRequests) {
			add(s, Busy, fmt.Sprintf("a typical caller sends it %d requests and all other routes %d, so it would loosen their limit", on, off))
		}
	}
	return routes, err
}

var loginPath = regexp.MustCompile(`(?i)[/_.-](log[_-]?in|sign[_-]?(in|up)|register|sessions?|token|password|otp|2fa|mfa|auth|authenticate|xmlrpc)([/_.-]|$)`)

func (s routeStats) takesCredentials() bool {
	// A route that nobody ever got into is one that the server forbids, and no login.
	mostlyDenied := s.denied*2 > s.requests && s.denied+s.missing < s.requests
	return strings.HasPrefix(s.pattern, "POST ") && (loginPath.MatchString(s.pattern) || mostlyDenied)
}

// countRoutes returns the totals of each pattern, the most requested first, and the duration of all requests.
func countRoutes(log *accesslog.Log) (_ []routeStats, total time.Duration, _ error) {
	stats := map[string]routeStats{}
	err := log.Each(func(e *accesslog.Entry) error {
		// A log can have a new path on every line, so the rarest ones make room.
		if len(stats) >= maxPatterns {
			for rare := 1; len(stats) > maxPatterns/2; rare *= 2 {
				maps.DeleteFunc(stats, func(_ string, s routeStats) bool { return s.requests <= rare })
			}
		}
		pattern := e.Route()
		s := stats[pattern]
		s.pattern = pattern
		s.requests++
		if isFailure(e.Status) {
			s.failed++
		}
		switch e.Status {
		case http.StatusUnauthorized, http.StatusForbidden:
			s.denied++
		case http.StatusNotFound, http.StatusMethodNotAllowed:
			s.missing++
		}
		if e.Status != http.StatusSwitchingProtocols { // A WebSocket is long, and not slow.
			duration := min(e.Duration, time.Minute)
			s.duration, total = s.duration+duration, total+duration
		}
		stats[pattern] = s
		return nil
	})
	return slices.SortedFunc(maps.Values(stats), func(a, b routeStats) int {
		return cmp.Or(b.requests-a.requests, strings.Compare(a.pattern, b.pattern))
	}), total, err
}

// callerCounts are one caller's requests in all, and to each of the routes that have busyShare of the log.
type callerCounts struct {
	all     uint32
	toRoute [6]uint32
}

func countByCaller(log *accesslog.Log, callers *replay.Callers, keys *replay.Keys, routes []routeStats) (*replay.Column[callerCounts], error) {
	counts := new(replay.Column[callerCounts])
	if len(routes) == 0 {
		return counts, nil
	}
	return counts, log.Each(func(e *accesslog.Entry) error {
		key, _, _ := callers.Of(e, log.Headers)
		c, pattern := counts.At(keys.ID(key)), e.Route()
		c.all++
		if i := slices.IndexFunc(routes, func(s routeStats) bool { return s.pattern == pattern }); i >= 0 {
			c.toRoute[i]++
		}
		return keys.CheckSize()
	})
}

// median returns that of the callers who have any such requests, and how many they are. It is zero if they are too few.
func median(counts *replay.Column[callerCounts], requests func(callerCounts) uint32) (median, callers int) {
	var all []uint32
	for _, c := range counts.All {
		if n := requests(c); n > 0 {
			all = append(all, n)
		}
	}
	if len(all) < enoughCallers {
		return 0, len(all)
	}
	slices.Sort(all)
	return int(all[len(all)/2]), len(all)
}

var wildcard, separators = regexp.MustCompile(`^\S+ |\{[^}]*\}`), regexp.MustCompile(`[^a-z0-9]+`)

// ruleName returns a name made of the pattern's words, which no other rule has.
func ruleName(pattern string, others []Route) string {
	words := strings.Trim(separators.ReplaceAllString(strings.ToLower(wildcard.ReplaceAllString(pattern, "")), "-"), "-")
	name := cmp.Or(words[:min(len(words), 40)], "root")
	if slices.Contains([]string{generalRule, allRule, "failed-auth", "null"}, name) || slices.ContainsFunc(others, func(r Route) bool { return r.Rule == name }) {
		return name + "." + strconv.Itoa(len(others)+1)
	}
	return name
}
