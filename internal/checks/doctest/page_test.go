package doctest

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

var repository = os.DirFS("../../..")

func TestMain(m *testing.M) {
	// go test does not notice changes to files outside the module, and would repeat a cached pass after
	// a page was edited. It caches no result of a run that keeps no log of the files that it opened.
	flag.Parse()
	if err := flag.Set("test.testlogfile", ""); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// A page is what the tests need of a Markdown file.
type page struct {
	path    string // from the root of the repository
	blocks  []block
	links   []link
	anchors map[string]bool
}

type block struct {
	language, text string
	line           int // of the first line inside the fence
}

var fileComment = regexp.MustCompile(`^// (\w+\.go)\n`)

// fileName returns the name that a block's first line gives it, as in "// main.go", or "".
func (b block) fileName() string {
	if match := fileComment.FindStringSubmatch(b.text); match != nil {
		return match[1]
	}
	return ""
}

type link struct {
	target string
	line   int
}

// eachPage runs a subtest for each page of the manual, and fails it with the problems that check finds.
func eachPage(t *testing.T, check func(*testing.T, page) []string) {
	paths, err := fs.Glob(repository, "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range append(paths, "README.md", "_examples/README.md") {
		t.Run(strings.TrimPrefix(path, "docs/"), func(t *testing.T) {
			source, err := fs.ReadFile(repository, path)
			require.NoError(t, err)
			for _, problem := range check(t, parsePage(path, source)) {
				t.Error(problem)
			}
		})
	}
}

func parsePage(path string, source []byte) page {
	p := page{path: path, anchors: map[string]bool{}}
	lineAt := func(offset int) int { return 1 + bytes.Count(source[:offset], []byte("\n")) }
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	walk(document, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if lines := node.Lines(); lines.Len() > 0 {
				language := strings.ToLower(string(node.Language(source)))
				p.blocks = append(p.blocks, block{language, string(lines.Value(source)), lineAt(lines.At(0).Start)})
			}
		case *ast.Link:
			p.links = append(p.links, link{string(node.Destination), lineAt(node.Pos())})
		case *ast.Image:
			p.links = append(p.links, link{string(node.Destination), lineAt(node.Pos())})
		case *ast.Heading:
			p.addAnchor(node, source)
		}
	})
	return p
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// addAnchor adds the anchor that GitHub gives the heading.
func (p page) addAnchor(heading *ast.Heading, source []byte) {
	var title []byte
	walk(heading, func(node ast.Node) {
		if node, ok := node.(*ast.Text); ok {
			title = append(title, node.Value(source)...)
		}
	})
	base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(title)), ""), " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", base, n)
	}
	p.anchors[anchor] = true
}

func walk(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		walk(child, visit)
	}
}
