// Package compat tests that the last release and this code can share a store, as they do during a rolling upgrade.
package compat
