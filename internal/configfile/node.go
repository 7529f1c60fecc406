package configfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Node is a value in the file, which can word an error about itself.
type Node struct {
	yaml *yaml.Node
	path string // the names that lead to it, such as "api.tiers.free"

	merges int // how many "<<" lead to it
}

// maxMerges bounds the work, as each level of "<<" copies the fields of those below it.
const maxMerges = 16

// A Field is a name in a mapping, and its value.
type Field struct {
	Name       string
	Key, Value Node
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// IsNull reports whether the value is left out, as in "overrides:" with nothing after it.
func (n Node) IsNull() bool { return isNull(n.yaml) }

// IsMapping reports whether n is names with values.
func (n Node) IsMapping() bool { return n.yaml.Kind == yaml.MappingNode }

// Line returns the number of the line on which n starts.
func (n Node) Line() int { return n.yaml.Line }

// String returns a single value as it was written, and "" for a list or a mapping.
func (n Node) String() string { return n.yaml.Value }

// child returns a node inside n, or what it stands for if it is an alias.
func (n Node) child(c *yaml.Node) Node {
	if c.Kind == yaml.AliasNode {
		c = c.Alias
	}
	return Node{c, n.path, n.merges}
}

// Text returns a single value as it was written, so 007 is not 7. An error says what is wanted.
func (n Node) Text(want string) (string, error) {
	if n.yaml.Kind != yaml.ScalarNode || strings.TrimSpace(n.yaml.Value) == "" {
		return "", n.IsNot(want)
	}
	return strings.TrimSpace(n.yaml.Value), nil
}

// Items returns the items of a list. Anything else counts as a list of one.
func (n Node) Items() []Node {
	if n.yaml.Kind != yaml.SequenceNode {
		return []Node{n}
	}
	items := make([]Node, len(n.yaml.Content))
	for i, item := range n.yaml.Content {
		items[i] = n.child(item)
	}
	return items
}

// Fields returns a mapping's own fields in their order, and then those that it
// takes from others with "<<". A name among the known ones gets their letter
// case. An error says what is wanted.
func (n Node) Fields(want string, known []string) ([]Field, error) {
	if !n.IsMapping() {
		return nil, n.IsNot(want)
	}
	var fields []Field
	var merged []Node
	lines := map[string]int{}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		key, value := n.child(pair[0]), n.child(pair[1])
		name, err := key.Text("a name")
		if err != nil {
			return nil, err
		}
		name = InKnownCase(name, known)
		if first, repeated := lines[name]; repeated {
			return nil, key.Repeats(first)
		}
		lines[name] = key.Line()
		if key.yaml.ShortTag() == "!!merge" {
			merged = value.Items()
			continue
		}
		value.path = strings.TrimPrefix(n.path+"."+printable(name), ".")
		fields = append(fields, Field{name, key, value})
	}
	for _, other := range merged {
		other.merges++
		if other.merges > maxMerges {
			return nil, other.Errorf(`"<<" is nested more than %d deep`, maxMerges)
		}
		inherited, err := other.Fields(want, known)
		if err != nil {
			return nil, err
		}
		for _, f := range inherited {
			if _, taken := lines[f.Name]; !taken {
				fields, lines[f.Name] = append(fields, f), f.Key.Line()
			}
		}
	}
	return fields, nil
}

// Record returns the values of a mapping that may have only the known fields.
func (n Node) Record(want string, known ...string) (map[string]Node, error) {
	fields, err := n.Fields(want, known)
	if err != nil {
		return nil, err
	}
	values := map[string]Node{}
	for _, f := range fields {
		if !slices.Contains(known, f.Name) {
			return nil, f.Key.Unknown("field", known)
		}
		values[f.Name] = f.Value
	}
	return values, nil
}

// Errorf returns an error that starts with the line of n, and the names that lead to it.
func (n Node) Errorf(format string, args ...any) error {
	where := fmt.Sprintf("line %d: ", n.Line())
	if n.path != "" {
		where += n.path + ": "
	}
	return fmt.Errorf("%s%s", where, fmt.Sprintf(format, args...))
}

// Wrap puts an error, if there is one, at n.
func (n Node) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return n.Errorf("%s", strings.TrimPrefix(err.Error(), "ratelimit: "))
}

// IsNot is the error for a value of the wrong kind. It says what is there, and what is wanted.
func (n Node) IsNot(want string) error {
	found := fmt.Sprintf("%.64q", n.yaml.Value)
	switch {
	case n.yaml.Kind == yaml.ScalarNode && n.yaml.Value == "":
		found = "nothing"
	case n.yaml.Kind == yaml.SequenceNode:
		found = "a list"
	case n.IsMapping():
		found = "names with values"
	}
	return n.Errorf("found %s; want %s", found, want)
}

// Repeats is the error for a name that has come before.
func (n Node) Repeats(firstLine int) error {
	return n.Errorf("%.64q repeats the key on line %d; keep one", n.yaml.Value, firstLine)
}

// Unknown is the error for a name that is not among the known ones.
func (n Node) Unknown(kind string, known []string) error {
	return n.Errorf("unknown %s %.64q; want one of %.64q", kind, n.yaml.Value, known)
}

// InKnownCase returns the known name that is name in any letter case.
// If there is none, or more than one, it returns name.
func InKnownCase(name string, known []string) string {
	var matches []string
	for _, other := range known {
		if strings.EqualFold(name, other) {
			matches = append(matches, other)
		}
	}
	if len(matches) != 1 {
		return name
	}
	return matches[0]
}

// printable shortens a name for an error, and escapes what could break a line of a log.
func printable(name string) string {
	quoted := fmt.Sprintf("%.64q", name)
	return quoted[1 : len(quoted)-1]
}
