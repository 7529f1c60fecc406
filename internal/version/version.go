// Package version says which release this is.
package version

// Number is that of the library, its adapters and the command alike. It is here, and not
// in a git tag, so that every way of installing them gives the same answer.
const Number = "0.4.0"
