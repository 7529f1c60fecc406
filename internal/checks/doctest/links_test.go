package doctest

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinks(t *testing.T) {
	eachPage(t, func(_ *testing.T, p page) []string { return checkLinks(p) })
}

func TestBrokenLinksAreFound(t *testing.T) {
	p := parsePage("docs/page.md", []byte(strings.Join([]string{
		"# The `Take` call, again",
		"[a](#the-take-call-again) [b](../README.md) [c](https://example.com/x#y) `[d](code.md)`",
		"[e](#take)",
		"![f](missing.png)",
		"",
		"| Table |\n|---|\n| [g](../README.md#missing) |",
	}, "\n")))
	assert.Equal(t, []string{
		"docs/page.md:3: link to #take: no such heading",
		"docs/page.md:4: link to missing.png: no such file",
		"docs/page.md:8: link to ../README.md#missing: no such heading",
	}, checkLinks(p))
}

func TestPagesNamedInComments(t *testing.T) {
	comment, name := regexp.MustCompile(`//.*`), regexp.MustCompile(`\bdocs/[\w-]+\.md\b`)
	require.NoError(t, fs.WalkDir(repository, ".", func(file string, _ fs.DirEntry, err error) error {
		if file == ".git" || file == "internal/checks/doctest" { // Comments here name imaginary pages.
			return fs.SkipDir
		}
		if err != nil || path.Ext(file) != ".go" {
			return err
		}
		source, err := fs.ReadFile(repository, file)
		for i, line := range strings.Split(string(source), "\n") {
			for _, named := range name.FindAllString(comment.FindString(line), -1) {
				_, err := fs.Stat(repository, named)
				assert.NoError(t, err, "%s:%d", file, i+1)
			}
		}
		return err
	}))
}

func checkLinks(p page) (problems []string) {
	for _, l := range p.links {
		if problem := follow(p, l.target); problem != "" {
			problems = append(problems, fmt.Sprintf("%s:%d: link to %s: %s", p.path, l.line, l.target, problem))
		}
	}
	return problems
}

// follow returns what is wrong with a link on the page, if anything. It leaves links to other sites alone.
func follow(p page, target string) string {
	u, err := url.Parse(target)
	if err != nil {
		return err.Error()
	}
	if u.IsAbs() {
		return ""
	}
	if u.Path != "" {
		file := path.Join(path.Dir(p.path), u.Path)
		if _, err := fs.Stat(repository, file); err != nil {
			return "no such file"
		}
		if u.Fragment == "" {
			return ""
		}
		source, err := fs.ReadFile(repository, file)
		if err != nil {
			return err.Error()
		}
		p = parsePage(file, source)
	}
	if !p.anchors[u.Fragment] {
		return "no such heading"
	}
	return ""
}
