package doctest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGoBlocks(t *testing.T) {
	c, err := sharedChecker()
	require.NoError(t, err)
	eachPage(t, func(t *testing.T, p page) []string {
		standIns, err := os.ReadFile(standInPath(p))
		if !errors.Is(err, fs.ErrNotExist) {
			require.NoError(t, err)
		}
		return c.checkPage(p, string(standIns))
	})
}

func TestWrongGoIsFound(t *testing.T) {
	c, err := sharedChecker()
	require.NoError(t, err)
	const standIns = "package app\nvar limiter *ratelimit.Limiter\nfunc planOf() string"
	for _, test := range []struct{ name, code, want string }{
		{"unused variable", "rules := limiter.Rules()", ""},
		{"returned error", "if err := limiter.RemoveRule(planOf()); err != nil {\nreturn err\n}", ""},
		{"stand-in declared again", "func planOf() int { return 1 }\nvar n int = planOf()", ""},
		{"function with a package's name", "func store() *memstore.Store { return memstore.New() }", ""},
		{"wrong name", "\nratelimit.PerFortnight(1)", ":5:11: undefined: ratelimit.PerFortnight"},
		{"wrong method", "limiter.Stop()", ":4:9: limiter.Stop undefined"},
		{"wrong field", "c := ratelimit.Config{Stor: nil}", ":4:23: unknown field Stor"},
		{"wrong type", "ratelimit.PerMinute(planOf())", ":4:21: cannot use planOf()"},
		{"wrong declaration", "func f(d ratelimit.Decision) int { return d.Allowed }", ":4:43: cannot use d.Allowed"},
		{"no stand-in", "limiter.Observe(record)", ":4:17: undefined: record"},
		{"bad syntax", "limiter.Observe(...)", ":4:17: expected operand"},
		{"program without its import", "package main\nfunc main() { fmt.Println() }", ":5:15: undefined: fmt"},
		{"program with an unused variable", "package main\nfunc main() { n := 1 }", ":5:15: declared and not used"},
	} {
		t.Run(test.name, func(t *testing.T) {
			problems := c.checkPage(pageWith("go", test.code), standIns)
			if test.want == "" {
				assert.Empty(t, problems)
				return
			}
			require.Len(t, problems, 1)
			assert.Contains(t, problems[0], "docs/page.md"+test.want)
		})
	}
	assert.Equal(t, []string{"testdata/page.go:2:17: undefined: ratelimit.Rul"},
		c.checkPage(pageWith("go", "_ = 1"), "package app\nvar r ratelimit.Rul"))
}

// pageWith returns a page with one block, whose text starts on line 4.
func pageWith(language, text string) page {
	return parsePage("docs/page.md", []byte("# Page\n\n```"+language+"\n"+text+"\n```\n"))
}

func standInPath(p page) string {
	return "testdata/" + strings.TrimSuffix(strings.TrimPrefix(p.path, "docs/"), ".md") + ".go"
}

// A checker type-checks examples against the compiler's export data for the real packages.
type checker struct {
	files    *token.FileSet
	importer types.Importer
	implicit map[string]string // the import path of each package in imports.go, by its name
}

var sharedChecker = sync.OnceValues(func() (*checker, error) {
	c := &checker{files: token.NewFileSet(), implicit: map[string]string{}}
	list, err := parser.ParseFile(c.files, "imports.go", nil, parser.ImportsOnly)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, spec := range list.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	exports, err := exportFiles(paths...)
	if err != nil {
		return nil, err
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) {
		if i := slices.Index(paths, path); i >= 0 {
			return os.Open(exports[i])
		}
		other, err := exportFiles(path)
		if err != nil {
			return nil, err
		}
		return os.Open(other[0])
	})
	for _, path := range paths {
		pkg, err := c.importer.Import(path)
		if err != nil {
			return nil, err
		}
		c.implicit[pkg.Name()] = path
	}
	return c, nil
})

// goArgs adds -race to the arguments of a go command if this test has it. Under make test-all, the other
// modules have already built the packages that way.
func goArgs(args ...string) []string {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return append(args, "-race")
	}
	return args
}

// exportFiles builds the packages, and returns the files that hold their export data, in the same order.
func exportFiles(paths ...string) ([]string, error) {
	args := goArgs("list", "-export", "-f", "{{.Export}}")
	var stderr strings.Builder
	cmd := exec.Command("go", append(args, paths...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w: %s", err, &stderr)
	}
	return strings.Split(string(out), "\n"), nil
}

func (c *checker) checkPage(p page, standInSource string) (problems []string) {
	var standIns []*ast.File
	if standInSource != "" {
		file, err := parser.ParseFile(c.files, standInPath(p), standInSource, 0)
		if err != nil {
			return []string{err.Error()}
		}
		c.addImports(file)
		problems = c.typeCheck(file, nil, true)
		standIns = append(standIns, file)
	}
	for _, b := range p.blocks {
		if b.language == "go" || b.language == "golang" {
			problems = append(problems, c.checkBlock(p, b, standIns)...)
		}
	}
	return problems
}

func (c *checker) checkBlock(p page, b block, standIns []*ast.File) []string {
	// Blank lines put the block on the same line as in the page, so that errors point there.
	code := strings.Repeat("\n", b.line-1) + b.text
	parse := func(source string, mode parser.Mode) (*ast.File, error) {
		return parser.ParseFile(c.files, p.path, source, mode)
	}
	if _, err := parse(code, parser.PackageClauseOnly); err == nil {
		program, err := parse(code, 0)
		if err != nil {
			return []string{err.Error()}
		}
		return c.typeCheck(program, c.siblings(p, b), false)
	}

	// A fragment passes if it is right in any of these forms. If not, the form with the fewest errors is reported.
	var fewest []string
	var syntaxErr error
	for _, form := range []string{"%s", "func _() {%s}", "func _() error {%s; panic(0)}"} {
		var file *ast.File
		if file, syntaxErr = parse("package app; "+fmt.Sprintf(form, code), 0); syntaxErr != nil {
			continue
		}
		c.addImports(file, standIns...)
		problems := c.typeCheck(file, standIns, true)
		if problems == nil {
			return nil
		}
		if fewest == nil || len(problems) < len(fewest) {
			fewest = problems
		}
	}
	if fewest == nil {
		return []string{syntaxErr.Error() + " (a block is a whole file, declarations or statements)"}
	}
	return fewest
}

// siblings returns the page's other named files, if b is one itself. One that does not parse is left to its own check.
func (c *checker) siblings(p page, b block) (files []*ast.File) {
	if b.fileName() == "" {
		return nil
	}
	for _, other := range p.blocks {
		if other == b || other.fileName() == "" {
			continue
		}
		if file, err := parser.ParseFile(c.files, other.fileName(), other.text, 0); err == nil {
			files = append(files, file)
		}
	}
	return files
}

// addImports imports the packages of imports.go that the file names, unless it or a stand-in declares the name.
func (c *checker) addImports(file *ast.File, standIns ...*ast.File) {
	declared, _ := (&types.Config{IgnoreFuncBodies: true, Error: func(error) {}}).Check("app", c.files, append(standIns, file), nil)
	var imports []ast.Decl
	seen := map[string]bool{}
	for node := range ast.Preorder(file) {
		id, ok := node.(*ast.Ident)
		if !ok || seen[id.Name] || c.implicit[id.Name] == "" || declared.Scope().Lookup(id.Name) != nil {
			continue
		}
		seen[id.Name] = true
		path := &ast.BasicLit{Kind: token.STRING, Value: strconv.Quote(c.implicit[id.Name])}
		imports = append(imports, &ast.GenDecl{Tok: token.IMPORT, Specs: []ast.Spec{&ast.ImportSpec{Path: path}}})
	}
	file.Decls = append(file.Decls, imports...) // After the file's own imports, which therefore win.
}

// typeCheck returns the errors in the file. Its declarations come first, so a name that it declares
// again is an error in the stand-ins, which is left out.
func (c *checker) typeCheck(file *ast.File, standIns []*ast.File, fragment bool) (problems []string) {
	config := types.Config{Importer: c.importer, Error: func(err error) {
		var e types.Error
		errors.As(err, &e)
		inFile := file.FileStart <= e.Pos && e.Pos <= file.FileEnd
		continuation := strings.HasPrefix(e.Msg, "\t")
		unused := e.Soft && strings.Contains(e.Msg, "and not used")
		if inFile && !continuation && (!fragment || !unused) {
			problems = append(problems, err.Error())
		}
	}}
	_, _ = config.Check("app", c.files, append([]*ast.File{file}, standIns...), nil) // Error has had them all.
	return problems
}
