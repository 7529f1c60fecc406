// Package simulation tests the limiter's features together, through its exported API alone.
//
// Each seed draws a fleet of instances, rules, traffic and faults (plan_test.go).
// The fleet runs on a fake clock (fleet_test.go, traffic_test.go, reload_test.go, logins_test.go), and grows
// and shrinks (scaling_test.go). It reaches its store over links that fail (link_test.go), and
// the store may lose data (losses_test.go). Whatever a caller is told goes into
// a ledger (ledger_test.go), which is then held against the promises of the docs
// (check_test.go). twins_test.go compares set-ups that have to answer alike.
//
// A failure prints its seed and a trace. To run one seed, or many:
//
//	go test ./internal/simulation -run Simulation -first 1234 -seeds 1
//	go test ./internal/simulation -seeds 10000
package simulation
