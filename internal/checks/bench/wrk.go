package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// A wrkReport is what the load generator saw.
type wrkReport struct {
	requests  int
	perSecond float64
	p50, p99  time.Duration
}

var wrkFailure = regexp.MustCompile(`Non-2xx|Socket errors`)

// wrk loads a server for two seconds. Every request has to succeed.
func wrk(addr string) wrkReport {
	output := must(exec.Command("wrk", "--threads", "1", "--connections", strconv.Itoa(manyCallers),
		"--duration", "2s", "--latency", "http://"+addr).Output())
	if wrkFailure.Match(output) {
		check(fmt.Errorf("some requests failed:\n%s", output))
	}
	find := func(pattern string) string {
		match := regexp.MustCompile(pattern).FindSubmatch(output)
		if match == nil {
			check(fmt.Errorf("wrk printed nothing like %q:\n%s", pattern, output))
		}
		return string(match[1])
	}
	return wrkReport{
		requests:  must(strconv.Atoi(find(`(\d+) requests in`))),
		perSecond: must(strconv.ParseFloat(find(`Requests/sec:\s+(\S+)`), 64)),
		p50:       must(time.ParseDuration(find(`(?m)^\s+50%\s+(\S+)`))),
		p99:       must(time.ParseDuration(find(`(?m)^\s+99%\s+(\S+)`))),
	}
}
