// Package doctest tests the manual, which is README.md, _examples/README.md and docs/*.md. It is outside
// the library's module, so that the library does not depend on the frameworks that the examples use.
//
// Every Go block is type-checked against the real packages, by itself, and none can opt out. A block
// is one of these:
//
//   - A whole file, which starts with its package clause. It has to compile as it stands. Files that
//     are named in their first line, as in "// main.go", form one package with the page's other such files.
//   - Declarations.
//   - Statements, from a function that returns nothing or an error.
//
// Declarations and statements may leave variables unused, and need no imports for the packages that
// imports.go lists. Any other name that they use belongs to the reader's application, or to an earlier
// block. Declare it in the page's stand-in file, which is testdata/PAGE.go for docs/PAGE.md and
// testdata/README.go for the README. That file needs no imports either, and its functions need no
// bodies. A block may declare a stand-in's name again.
//
// Every relative link and anchor has to resolve, and so does each page that a Go comment names. JSON
// blocks have to be valid. YAML blocks have to be valid limits files, except for the command's
// configuration, which cmd/ratelimit tests.
//
// The files of docs/getting-started.md are also built, and their test is run.
//
// To test one page:
//
//	go -C internal/checks/doctest test -run /stores.md
package doctest
