package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

const (
	benchCallers        = 50_000
	benchLinesPerSecond = 200
)

// benchLog writes a combined log of a steady site, whose callers and pages follow Zipf's law. A longer log covers more hours of the same callers.
func benchLog(b *testing.B, lines, population int) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "access.log"))
	require.NoError(b, err)
	r := rand.New(rand.NewPCG(1, 0))
	callers, pages := rand.NewZipf(r, 1.1, 20, uint64(population-1)), rand.NewZipf(r, 1.1, 5, 9_999)
	w := bufio.NewWriterSize(file, 1<<20)
	for i := range lines {
		caller := callers.Uint64()
		if i < population {
			caller = uint64(i)
		}
		at := logStart.Add(time.Duration(i/benchLinesPerSecond-r.IntN(3)) * time.Second)
		_, err = fmt.Fprintf(w, `198.%d.%d.%d - - [%s] "GET /api/items/%d HTTP/1.1" 200 %d "https://shop.example/" `+
			`"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/%d.0.0.0 Safari/537.36"`+"\n",
			18+caller>>16, caller/256%256, caller%256, at.Format("02/Jan/2006:15:04:05 -0700"), pages.Uint64(), r.IntN(20_000), 120+caller%20)
	}
	require.NoError(b, err) // A bufio.Writer repeats its first error.
	require.NoError(b, w.Flush())
	require.NoError(b, file.Close())
	return file.Name()
}

// measured runs a program, and returns its output, its seconds and its peak resident memory, which Linux gives in KB.
func measured(b *testing.B, args ...string) (out []byte, seconds, megabytes float64) {
	cmd, start := exec.CommandContext(b.Context(), args[0], args[1:]...), time.Now()
	out, err := cmd.Output()
	require.NoError(b, err)
	return out, time.Since(start).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// BenchmarkReplay takes several minutes and 2.5 GB of disk.
func BenchmarkReplay(b *testing.B) {
	const lines = 10_000_000
	goaccess := testserver.Program(b, "GOACCESS", "goaccess")
	short, long := benchLog(b, lines/10, benchCallers), benchLog(b, lines, benchCallers)
	for b.Loop() {
		_, _, shortMemory := measured(b, self(b), beCommand, "replay", short, "--limit", "60/m", "--json")
		out, ours, longMemory := measured(b, self(b), beCommand, "replay", long, "--limit", "60/m", "--json")
		peerOut, theirs, peerMemory := measured(b, goaccess, long, "--no-global-config", "--log-format=COMBINED", "--no-progress", "-o", "json")

		var counts struct{ Requests, Callers int }
		var peerCounts struct {
			General struct {
				Valid int `json:"valid_requests"`
			}
		}
		require.NoError(b, json.Unmarshal(out, &counts))
		require.NoError(b, json.Unmarshal(peerOut, &peerCounts))
		require.Equal(b, []int{lines, benchCallers, lines}, []int{counts.Requests, counts.Callers, peerCounts.General.Valid})
		for unit, value := range map[string]float64{
			"replay-s": ours, "goaccess-s": theirs, "times-as-fast": theirs / ours, "MB-1M": shortMemory, "MB-10M": longMemory, "goaccess-MB": peerMemory,
		} {
			b.ReportMetric(value, unit)
		}
	}
}

// BenchmarkManyCallers measures memory. Under the daily limit, no caller's usage expires before the log ends.
func BenchmarkManyCallers(b *testing.B) {
	const lines, callers = 5_000_000, 2_000_000
	log := benchLog(b, lines, callers)
	for name, args := range map[string][]string{"minute": {"replay", "--limit", "60/m"}, "day": {"replay", "--limit", "1000/d"}, "suggest": {"suggest"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				out, _, megabytes := measured(b, append([]string{self(b), beCommand}, append(args, log, "--json")...)...)
				var counts struct{ Requests, Callers int }
				require.NoError(b, json.Unmarshal(out, &counts))
				require.Equal(b, []int{lines, callers}, []int{counts.Requests, counts.Callers})
				b.ReportMetric(megabytes, "MB")
			}
		})
	}
}
