// Package sqltest tests sqlstore on real databases. It is a module of its own,
// so that the drivers are no dependency of the library.
package sqltest
