package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	benchChunk = `data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"a-model-2026-08-06","service_tier":"default",` +
		`"system_fingerprint":"fp_fc9f1d7035","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}` + "\n\n"
	benchUsage = `"usage":{"prompt_tokens":1000,"completion_tokens":2000,"total_tokens":3000}}`
	benchRule  = "upstream: %s\nstate: none\nrules: {tokens: {limits: 1000000000000/month, cost: 500%s}}"
)

// BenchmarkLLMStreams has the command pass on streams of 200 events with settle and without, in turns. The vendor sends each event by itself.
func BenchmarkLLMStreams(b *testing.B) {
	vendor := app(b, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for range 200 {
			_, _ = io.WriteString(w, benchChunk)
			_ = http.NewResponseController(w).Flush()
		}
		_, _ = io.WriteString(w, "data: {"+benchUsage+"\n\ndata: [DONE]\n\n")
	})
	addrs := []string{serve(b, "-c", configFile(b, benchRule, vendor, ", settle: llm")).Addr, serve(b, "-c", configFile(b, benchRule, vendor, "")).Addr}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: benchClients}}
	prompt := `{"stream": true, "messages": [{"role": "user", "content": "` + strings.Repeat("word ", 800) + `"}]}`
	var total [2]float64
	for b.Loop() {
		for i, addr := range addrs {
			var streams atomic.Int64
			var wg sync.WaitGroup
			start := time.Now()
			for range benchClients {
				wg.Go(func() {
					for ; time.Since(start) < time.Second; streams.Add(1) {
						ask(b, client, addr, prompt)
					}
				})
			}
			wg.Wait()
			total[i] += float64(streams.Load()) / time.Since(start).Seconds()
		}
	}
	b.ReportMetric(total[0]/float64(b.N), "streams/s")
	b.ReportMetric(total[0]/total[1], "with/without")
}

func ask(b *testing.B, client *http.Client, addr, prompt string) http.Header {
	resp, err := client.Post("http://"+addr, "application/json", strings.NewReader(prompt))
	if !assert.NoError(b, err) {
		return nil
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(io.Discard, resp.Body)
	assert.NoError(b, err)
	assert.Equal(b, http.StatusOK, resp.StatusCode)
	return resp.Header
}

// BenchmarkLLMMemory reports the command's peak memory on Linux, after a small reply and after a very large one.
func BenchmarkLLMMemory(b *testing.B) {
	for name, c := range map[string]struct {
		contentType, start, middle, end string
		size                            int
	}{
		"stream": {"text/event-stream", "", benchChunk, "data: {" + benchUsage + "\n\n", 1 << 30},
		"json":   {"application/json", `{"text":"`, "word ", `",` + benchUsage, 100 << 20},
	} {
		b.Run(name, func(b *testing.B) {
			block := strings.Repeat(c.middle, 1<<16/len(c.middle))
			p := serve(b, "-c", configFile(b, benchRule, app(b, func(w http.ResponseWriter, r *http.Request) {
				var size int
				_, _ = fmt.Fscan(r.Body, &size)
				w.Header().Set("Content-Type", c.contentType)
				_, _ = io.WriteString(w, c.start)
				for ; size > 0; size -= len(block) {
					_, _ = io.WriteString(w, block)
				}
				_, _ = io.WriteString(w, c.end)
			}), ", settle: llm"))
			peak := func() (megabytes float64) {
				status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
				require.NoError(b, err)
				_, err = fmt.Sscan(regexp.MustCompile(`VmHWM:(.*)`).FindStringSubmatch(string(status))[1], &megabytes)
				require.NoError(b, err)
				return megabytes / 1024
			}
			ask(b, http.DefaultClient, p.Addr, "1")
			before := peak()
			for b.Loop() {
				ask(b, http.DefaultClient, p.Addr, strconv.Itoa(c.size))
			}
			b.ReportMetric(before, "MB-before")
			b.ReportMetric(peak(), "MB-after")
			remaining := ask(b, http.DefaultClient, p.Addr, "1").Get("X-RateLimit-Remaining")
			require.Equal(b, strconv.Itoa(1e12-3000*(b.N+1)-500), remaining)
		})
	}
}
