// Package limitsfile sets a limiter's limits from a YAML or JSON file. Code says
// who is limited and where, by making rules; the file says how much:
//
//	api:
//	  default: free
//	  tiers:
//	    free: 5/s; 1000/d
//	    pro:  [20/s, 100000/month, 10 in flight]
//	  overrides: {acme: unlimited}
//	  penalties: {period: 1m, steps: [{strikes: 5, ban: 24h}]}
//	  shadow: {free: 2/s}
//	login: 5/m
//
// Whatever the file leaves out is as the code has it: rules, tiers, penalties,
// and callbacks such as [ratelimit.Tiers.Of]. So the limits in force depend on
// the code and the last good file, and never on an earlier one.
// docs/limits-file.md describes each field.
package limitsfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/configfile"
	"github.com/ratelimit/ratelimit/internal/rulefile"
)

// A Loader applies files to the rules of one limiter. It is safe for concurrent use.
//
// It takes the policy that a rule has when a file first names it for the code's,
// and restores that when a file no longer does. In between, nothing else should
// call [ratelimit.Rule.SetPolicy] on the rule, so give a limiter only one Loader.
// After [ratelimit.Limiter.ReplaceRule], the rule has its new policy until a file is next applied.
type Loader struct {
	limiter *ratelimit.Limiter

	mu      sync.Mutex
	applied map[string]entry // by the rule's name
}

// An entry is what a file makes of one rule.
type entry struct {
	rule     *ratelimit.Rule
	code     ratelimit.PolicySource
	settings rulefile.Settings
	result   ratelimit.PolicySource
}

// New returns a loader for the limiter. Make the rules before loading a file that names them.
func New(limiter *ratelimit.Limiter) *Loader { return &Loader{limiter: limiter} }

// Check returns the error that [Loader.Apply] would, and changes nothing.
func (l *Loader) Check(file io.Reader) error {
	root, err := configfile.Read(file, maxMegabytes)
	return inFile("limitsfile", l.load(root, err, func(map[string]entry) error { return nil }))
}

// Apply reads a file of up to 1 MB, and sets the policies of the rules that it
// names. After an error, which gives the line of the mistake, no rule has changed.
//
// Usage is kept. A rule whose settings are the same as in the last file is left
// alone, and so keeps its cached tiers.
func (l *Loader) Apply(file io.Reader) error {
	root, err := configfile.Read(file, maxMegabytes)
	return inFile("limitsfile", l.load(root, err, l.set))
}

const maxMegabytes = 1

// load checks the whole file, unless it could not be read, and only then gives its entries to use.
func (l *Loader) load(root configfile.Node, readErr error, use func(map[string]entry) error) error {
	if errors.Is(readErr, configfile.ErrEmpty) {
		return fmt.Errorf(`%w; to leave every rule as the code has it, write "{}"`, readErr)
	} else if readErr != nil {
		return readErr
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, err := l.readEntries(root)
	if err != nil {
		return err
	}
	return use(entries)
}

func (l *Loader) readEntries(root configfile.Node) (map[string]entry, error) {
	rules := map[string]*ratelimit.Rule{}
	for _, rule := range l.limiter.Rules() {
		rules[rule.Name()] = rule
	}
	names := slices.Sorted(maps.Keys(rules))
	fields, err := root.Fields(`rules by name, as in "login: 5/m"`, names)
	if err != nil {
		return nil, err
	}
	entries := map[string]entry{}
	for _, f := range fields {
		rule := rules[f.Name]
		if rule == nil {
			return nil, f.Key.Unknown("rule", names)
		}
		if entries[f.Name], err = l.readEntry(rule, f.Value); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (l *Loader) readEntry(rule *ratelimit.Rule, n configfile.Node) (entry, error) {
	e := entry{rule: rule, code: rule.Policy()}
	if earlier := l.applied[rule.Name()]; earlier.rule == rule {
		e.code = earlier.code
	}
	var err error
	fields := map[string]configfile.Node{"limits": n}
	if n.IsMapping() {
		if fields, err = n.Record("a rule's fields", rulefile.Fields...); err != nil {
			return e, err
		}
	}
	e.result, e.settings, err = rulefile.Read(l.limiter, rule.Name(), e.code, n, fields)
	return e, err
}

// set puts entries in force. Each of their policies has passed CheckPolicy, so
// SetPolicy does not fail halfway.
func (l *Loader) set(entries map[string]entry) error {
	for name, e := range entries {
		if earlier := l.applied[name]; earlier.rule == e.rule && reflect.DeepEqual(earlier.settings, e.settings) {
			continue
		}
		if err := e.rule.SetPolicy(e.result); err != nil {
			return err
		}
	}
	for _, rule := range l.limiter.Rules() { // which leaves out those that the code has since replaced or removed
		earlier := l.applied[rule.Name()]
		if _, stays := entries[rule.Name()]; stays || earlier.rule != rule {
			continue
		}
		if err := rule.SetPolicy(earlier.code); err != nil {
			return err
		}
	}
	l.applied = entries
	return nil
}

// inFile adds the file's name to err, if there is one.
func inFile(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
