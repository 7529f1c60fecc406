// Package configfile reads settings from a YAML or JSON file, with errors that name the
// line and the cause, and notices when such files change.
//
// A byte-order mark, UTF-16, Windows line ends and comments make no difference.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"

	"go.yaml.in/yaml/v3"
)

// ErrEmpty is in the error for a file that has no value.
var ErrEmpty = errors.New("the file is empty")

// Read returns the value in a file of up to so many megabytes.
func Read(file io.Reader, megabytes int) (Node, error) {
	text, err := readText(file, megabytes)
	if err != nil {
		return Node{}, err
	}
	return parse(text, megabytes, 0)
}

// ReadPart returns the value in a part of a file that comes after so many lines.
func ReadPart(text []byte, megabytes, linesBefore int) (Node, error) {
	return parse(text, megabytes, linesBefore)
}

func readText(file io.Reader, megabytes int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(file, int64(megabytes)<<20+1))
	if err == nil && len(text) > megabytes<<20 {
		return nil, fmt.Errorf("the file is larger than %d MB", megabytes)
	}
	return text, err
}

// parse returns the top of the file's one document.
func parse(text []byte, megabytes, linesBefore int) (Node, error) {
	text = jsonAsYAML(text)
	documents, err := decode(text)
	for _, top := range documents {
		moveDown(top, linesBefore)
	}
	switch {
	case err != nil:
		return Node{}, syntaxError(text, err, linesBefore)
	case len(documents) == 0:
		return Node{}, fmt.Errorf("line 1: %w", ErrEmpty)
	case len(documents) > 1:
		return Node{}, Node{yaml: documents[1]}.Errorf(`this is a second document; remove the "---" before it`)
	}
	aliases := expansion{total: len(text), megabytes: megabytes, sizes: map[*yaml.Node]int{}}
	_, err = aliases.measure(documents[0])
	return Node{yaml: documents[0]}, err
}

func moveDown(n *yaml.Node, lines int) {
	n.Line += lines
	for _, child := range n.Content {
		moveDown(child, lines)
	}
}

// decode returns up to two documents that are not empty. It expands no alias.
func decode(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); len(documents) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if top := document.Content[0]; !isNull(top) {
			documents = append(documents, top)
		}
	}
	return documents, nil
}

var (
	libraryPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	lineEnd       = regexp.MustCompile(`\r\x00?\n|\r|\n|$`) // the zero is UTF-16's
)

// syntaxError gives err the line of the mistake. The library names no line, or
// one near the start of the enclosing block, which may be far above. The line
// that matters is the first with which the text gives the same error.
func syntaxError(text []byte, err error, linesBefore int) error {
	ends := lineEnd.FindAllIndex(text, -1)
	before := sort.Search(len(ends)-1, func(i int) bool {
		end := ends[i][1]
		if end%2 == 1 && end < len(text) && text[end] == 0 {
			end++ // to the end of a character of UTF-16
		}
		_, errSoFar := decode(text[:end])
		return errSoFar != nil && errSoFar.Error() == err.Error()
	})
	problem := libraryPrefix.ReplaceAllString(err.Error(), "")
	return fmt.Errorf("line %d: %.200s; %s", linesBefore+before+1, problem, adviceFor(problem, text[:ends[before][1]]))
}

var (
	encodingProblem = regexp.MustCompile(`UTF-|Unicode|surrogate|control characters`)
	tabProblem      = regexp.MustCompile(`\btab\b|cannot start any token`)
)

// adviceFor guesses the cause of a problem from its words, and from the text that leads up to it.
var unquotedPattern = regexp.MustCompile(`[\[,] *(\*\.|[^\s"'#,]*/[^\s"',]*\?)`)

func adviceFor(problem string, text []byte) string {
	switch {
	case encodingProblem.MatchString(problem):
		return "save the file as plain text in UTF-8"
	case bytes.Contains(text, []byte("\u00a0")):
		return "there is a no-break space (U+00A0) here or above; write a plain space"
	case bytes.HasPrefix(text, []byte("```")):
		return "remove the Markdown fence"
	case tabProblem.MatchString(problem):
		return `indent with spaces and not tabs, and quote a name that starts with a sign such as "@"`
	}
	if unquotedPattern.Match(text) {
		return `put quotes round a pattern that has a "*" or a "?", and check the brackets here and on the line before`
	}
	return "check the indentation, commas, brackets and quotes here and on the line before"
}

// An expansion adds up how large a file would be with its aliases written out.
type expansion struct {
	total, megabytes int
	sizes            map[*yaml.Node]int // of the anchored nodes measured so far
}

// measure returns the size of n written out. It visits each node once, however many aliases it has.
func (e *expansion) measure(n *yaml.Node) (int, error) {
	if n.Kind == yaml.AliasNode {
		size, complete := e.sizes[n.Alias]
		if !complete {
			return 0, Node{yaml: n}.Errorf("the alias *%.64s is inside its own anchor", n.Value)
		}
		e.total += size
		if e.total > e.megabytes<<20 {
			return 0, Node{yaml: n}.Errorf("with its aliases written out, the file is larger than %d MB", e.megabytes)
		}
		return size, nil
	}
	size := len(n.Value) + 1
	for _, child := range n.Content {
		childSize, err := e.measure(child)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if n.Anchor != "" {
		e.sizes[n] = size
	}
	return size, nil
}
