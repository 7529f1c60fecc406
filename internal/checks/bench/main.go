// Command bench measures the middleware beside other Go limiters, on a Redis
// server that it starts itself. docs/performance.md has the method.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"text/tabwriter"
)

// complaints counts what limiters log, which for ours includes any outage.
var complaints counter

type counter struct{ atomic.Int64 }

func (c *counter) Write(b []byte) (int, error) {
	c.Add(1)
	return os.Stderr.Write(b)
}

func noComplaints() error {
	if n := complaints.Load(); n > 0 {
		return fmt.Errorf("%d lines were logged, so a limiter may have fallen back", n)
	}
	return nil
}

func check(err error) {
	if err != nil {
		for _, s := range running {
			s.stop()
		}
		log.Fatal("bench: ", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func row(out io.Writer, cells ...string) { must(fmt.Fprintln(out, strings.Join(cells, "\t"))) }

// chosenRows returns the rows that a comma-separated list names.
func chosenRows(list string) ([]string, error) {
	var known []string
	for _, c := range contests() {
		known = append(known, c.name)
	}
	known = append(known, "sizes")
	if list == "" {
		return known, nil
	}
	known = append(known, "instructions", "http") // these take minutes more
	chosen := strings.Split(list, ",")
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-only: there is no row %q; the rows are %s", name, strings.Join(known, ","))
		}
	}
	return chosen, nil
}

func main() {
	runs := flag.Int("runs", 5, "runs of each contestant, of which the median counts")
	only := flag.String("only", "", "run only these comma-separated `rows`: workloads, sizes, instructions or http (default the workloads and sizes)")
	profile := flag.String("cpuprofile", "", "run only ratelimit in the workloads, and write a CPU profile to this `file`")
	flag.Parse()
	log.SetOutput(&complaints)
	*runs = max(*runs, 1)
	rows := must(chosenRows(*only))
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	s := startRedis(nil)
	defer s.stop()
	fmt.Printf("%s, %d cores, Redis %s, median of %d\n\n", runtime.Version(), runtime.GOMAXPROCS(0), s.info("server")["redis_version"], *runs)

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	chosen := slices.DeleteFunc(contests(), func(c contest) bool { return !slices.Contains(rows, c.name) })
	if len(chosen) > 0 {
		row(out, "workload", "limiter", "requests/s", "p50 µs", "p99 µs", "allocs", "Redis µs", "")
	}
	var summary []string
	for _, c := range chosen {
		if *profile != "" {
			c.entries = c.entries[:1]
		}
		if ratio := measure(out, s, c, *runs); c.headline {
			summary = append(summary, fmt.Sprintf("ratio %s %.2f", c.name, ratio))
		}
	}
	if slices.Contains(rows, "sizes") {
		row(out)
		keySizes(out, s)
		row(out)
		row(out, fmt.Sprintf("heap per key, with a million one-hit keys in memory: %.0f bytes", heapPerKey()))
	}
	if slices.Contains(rows, "http") {
		row(out)
		overHTTP(out, s, *runs)
	}
	check(out.Flush())
	if slices.Contains(rows, "instructions") {
		summary = append(summary, instructions()...)
	}
	fmt.Printf("\n%s\n", strings.Join(summary, "\n"))
}

// measure prints a contest's rows, and returns our throughput over the fastest peer's.
func measure(out io.Writer, s *server, c contest, runs int) (ratio float64) {
	samples := make([][]*sample, len(c.entries))
	for range runs {
		for i, sample := range c.run(s) {
			samples[i] = append(samples[i], sample)
		}
	}
	rate := func(i int) float64 { return median(samples[i], (*sample).perSecond) }
	var bestPeer float64
	for i, e := range c.entries {
		if e.isPeer() {
			bestPeer = max(bestPeer, rate(i))
		}
	}
	for i, e := range c.entries {
		var note string
		if i == 0 && bestPeer > 0 {
			ratio = rate(0) / bestPeer
			note = fmt.Sprintf("%.2f times the fastest peer", ratio)
		} else if e.variant != "" {
			note = fmt.Sprintf("%.2f times the time per decision", rate(0)/rate(i))
		}
		figure := func(f func(*sample) float64) string { return fmt.Sprintf("%.1f", median(samples[i], f)) }
		row(out, c.name, e.name+e.variant, fmt.Sprintf("%.0f", rate(i)),
			figure(func(s *sample) float64 { return s.percentile(50) }),
			figure(func(s *sample) float64 { return s.percentile(99) }),
			figure(func(s *sample) float64 { return float64(s.allocs) / float64(s.requests) }),
			figure(func(s *sample) float64 { return s.redisCPU / float64(s.requests) }), note)
	}
	return ratio
}
