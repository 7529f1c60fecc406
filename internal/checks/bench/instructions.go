package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// The two runs differ by hits 26 to 75 of a limit of 100, so the average record is half full.
const (
	countedKeys       = 20
	shortRun, longRun = 25 * countedKeys, 75 * countedKeys
)

// instructions returns a line for each job with the instructions that Redis
// spends on a lone decision, from reading the command to writing the reply.
func instructions() (lines []string) {
	if _, err := exec.LookPath("valgrind"); err != nil {
		return []string{"skipped instructions: valgrind is not installed"}
	}
	for _, c := range []struct {
		name string
		contestant
		shape
	}{
		{"sliding", ours, sliding}, {"bucket", ours, bucket}, {"fixed", ours, fixed}, {"two-limits", ours, twoLimits},
		{"ulule", ulule, fixed},
	} {
		// Redis is so slow under valgrind that the default timeout would take it for down.
		j := job{shape: c.shape, count: 100, window: time.Minute, timeout: 10 * time.Second}
		// Starting, loading scripts and stopping are in both runs, and cancel out.
		extra := callgrind(c.contestant, j, longRun) - callgrind(c.contestant, j, shortRun)
		lines = append(lines, fmt.Sprintf("instructions %s %d", c.name, extra/(longRun-shortRun)))
	}
	return lines
}

var callgrindTotal = regexp.MustCompile(`(?m)^totals: (\d+)$`)

// callgrind returns the instructions in the whole life of a Redis that makes that many decisions.
func callgrind(c contestant, j job, decisions int) int64 {
	dir := must(os.MkdirTemp("", "callgrind"))
	defer func() { check(os.RemoveAll(dir)) }()
	profile := filepath.Join(dir, "profile")
	// Housekeeping grows with time and not with decisions, so it is made as rare as it can be.
	s := startRedis([]string{"valgrind", "--tool=callgrind", "--callgrind-out-file=" + profile}, "--hz", "1")

	rdb := redis.NewClient(&redis.Options{Addr: s.addr, ContextTimeoutEnabled: true})
	h, stop := c.build(rdb, "api", j)
	var sent sample
	sent.load(h, remoteAddrs(countedKeys), 1, decisions, time.Minute)
	stop()
	check(rdb.Close())
	s.stop()

	check(noComplaints())
	if sent.admitted != decisions {
		check(fmt.Errorf("%s: only %d of %d requests were admitted", c.name, sent.admitted, decisions))
	}
	total := callgrindTotal.FindSubmatch(must(os.ReadFile(profile)))
	if total == nil {
		check(fmt.Errorf("callgrind left no total in %s", profile))
	}
	return must(strconv.ParseInt(string(total[1]), 10, 64))
}
