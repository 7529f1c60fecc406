// Package stress puts real HTTP servers on real stores under load and faults,
// and checks counts, not times. The servers are processes of their own, and the
// test's process generates the load. Plain go test runs one short case, and
// make stress runs them all. docs/performance.md has the results.
package stress
