package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// A record is a mapping with known fields. It keeps the first mistake in any of them.
type record struct {
	node   configfile.Node
	fields map[string]configfile.Node
	err    error
}

func recordOf(n configfile.Node, want string, known ...string) (*record, error) {
	fields, err := n.Fields(want, known)
	if err != nil {
		return nil, err
	}
	r := &record{node: n, fields: map[string]configfile.Node{}}
	for _, f := range fields {
		if !slices.Contains(known, f.Name) {
			return nil, unknown(f.Key, "field", known)
		}
		r.fields[f.Name] = f.Value
	}
	return r, nil
}

// unknown is the error for a name that is not among the known ones. It suggests one that is close.
func unknown(n configfile.Node, kind string, known []string) error {
	if field, _, found := strings.Cut(n.String(), ":"); found && kind == "field" { // What follows may be a password.
		return n.Errorf("want a space after %.64q", field+":")
	}
	return n.Errorf("%s", unknownName(n.String(), kind, known))
}

func unknownName(name, kind string, known []string) string {
	short := strings.ToLower(name[:min(len(name), 64)])
	distance := func(other string) int { return levenshtein.ComputeDistance(short, other) }
	if len(known) > 0 {
		closest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
		if distance(closest) <= max(len(closest)/3, 2) && distance(closest) < len(short) {
			return fmt.Sprintf("unknown %s %.64q; did you mean %q?", kind, name, closest)
		}
	}
	return fmt.Sprintf("unknown %s %.64q; want one of %.64q", kind, name, known)
}

// has reports whether a field is there with a value. One whose entries are all commented out has none.
func (r *record) has(name string) bool {
	n, ok := r.fields[name]
	return ok && !n.IsNull()
}

func (r *record) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *record) require(name, example string) {
	if !r.has(name) {
		r.fail(r.node.Errorf("want %q, %s", name, example))
	}
}

// value reads a field, or returns its default.
func value[T any](r *record, name string, read func(configfile.Node) (T, error), otherwise T) T {
	n, ok := r.fields[name]
	if !ok || r.err != nil {
		return otherwise
	}
	v, err := read(n)
	r.fail(err)
	return v
}

// list reads a field that is a list, or a single item.
func list[T any](r *record, name string, read func(configfile.Node) (T, error)) (items []T) {
	if !r.has(name) || r.err != nil {
		return nil
	}
	for _, n := range r.fields[name].Items() {
		item, err := read(n)
		if r.fail(err); err != nil {
			return nil
		}
		items = append(items, item)
	}
	return items
}

var variable, variableWithoutBraces = regexp.MustCompile(`\$\{(\w+)\}`), regexp.MustCompile(`^\$[A-Z_][A-Z\d_]*$`)

// readText returns a single value, with each ${NAME} replaced from the environment.
func readText(n configfile.Node, want string) (string, error) {
	text, err := n.Text(want)
	if variableWithoutBraces.MatchString(text) {
		return "", n.Errorf(`to read the environment, write "${NAME}", with the braces and the quotes`)
	}
	text = variable.ReplaceAllStringFunc(text, func(reference string) string {
		name := variable.FindStringSubmatch(reference)[1]
		if os.Getenv(name) == "" {
			err = cmp.Or(err, n.Errorf("the environment variable %s is not set, or is empty", name))
		}
		return os.Getenv(name)
	})
	return text, err
}

// text returns a reader of single values, which have to pass check unless that is nil.
func text(want string, check func(string) error) func(configfile.Node) (string, error) {
	return func(n configfile.Node) (string, error) {
		text, err := readText(n, want)
		if err != nil || check == nil {
			return text, err
		}
		return text, n.Wrap(check(text))
	}
}

func readCount(n configfile.Node) (int, error) {
	const want = "a whole number from 1"
	text, err := readText(n, want)
	count, notNumber := strconv.Atoi(text)
	if err == nil && (notNumber != nil || count < 1) {
		err = n.IsNot(want)
	}
	return count, err
}

// readDuration reads a length of time as the window of a limit, so that both have the same units.
func readDuration(n configfile.Node) (time.Duration, error) {
	const want = `a length of time with its unit, as in "500ms", "2s" or "5m"`
	text, err := readText(n, want)
	if err != nil {
		return 0, err
	}
	limit, err := ratelimit.ParseLimit("1/" + text)
	if err != nil || limit != ratelimit.Per(1, limit.Window()) {
		return 0, n.IsNot(want)
	}
	return limit.Window(), nil
}

func readDurationOrZero(n configfile.Node) (time.Duration, error) {
	if d, err := time.ParseDuration(n.String()); err == nil && d == 0 {
		return 0, nil
	}
	return readDuration(n)
}
