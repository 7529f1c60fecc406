package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// A browser shows one page at a time.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.Program(t, "CHROMIUM", "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx))
	return browser{t, ctx}
}

// open runs the command with --html, and shows its page at the given width. The page must ask for no other file, and fit that width.
func (b browser) open(width int64, args ...string) {
	file := filepath.Join(b.t.TempDir(), "report.html")
	_, stderr, ok := run(b.t, append(args, "--html", file)...)
	require.True(b.t, ok, stderr)
	var requests atomic.Int32
	url := app(b.t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.ServeFile(w, r, file)
	})
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 800), chromedp.Navigate(url)))
	assert.Equal(b.t, "0 0", b.evaluate(`performance.getEntriesByType('resource').length + ' ' + (document.documentElement.scrollWidth - document.documentElement.clientWidth)`))
	assert.EqualValues(b.t, 1, requests.Load())
}

func (b browser) evaluate(expression string) string {
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err, expression)
	return text
}

// text returns what a reader sees of the first such element.
func (b browser) text(selector string) string {
	return strings.Join(strings.Fields(b.evaluate(fmt.Sprintf(`document.querySelector(%q).innerText`, selector))), " ")
}

// printed returns the text of the page as the browser prints it by default, and whether a refusal's colour is on the paper.
func (b browser) printed() (text string, hasBars bool) {
	pdf, err := chromedp.Run(b.ctx, chromedp.PrintToPDF())
	require.NoError(b.t, err)
	file := write(b.t, b.t.TempDir(), "report.pdf", string(pdf))
	words, err := exec.CommandContext(b.ctx, testserver.Program(b.t, "PDFTOTEXT", "pdftotext"), "-raw", file, "-").Output()
	require.NoError(b.t, err)
	pixels, err := exec.CommandContext(b.ctx, testserver.Program(b.t, "PDFTOPPM", "pdftoppm"), "-r", "30", file).Output()
	require.NoError(b.t, err)
	return string(words), bytes.Contains(pixels, bytes.Repeat([]byte{0xc0, 0x36, 0x2c}, 5))
}

func TestSlow_ThePageInABrowser(t *testing.T) {
	b, log := startBrowser(t), logFile(t, logText(siteHits(1), hit.combined))
	for _, width := range []int64{1200, 320} {
		args := []string{"replay", log, "--limit", "20/m", "--limit", "500/m; 800/h"}
		b.open(width, args...)
		report := replayed(t, args[1:]...)
		o := report.Candidates[0]
		assert.Contains(t, b.text("#candidate-0 .verdict"), fmt.Sprintf("from %d callers", o.CallersRefused))
		assert.Contains(t, b.text("#candidate-0 .callers tbody tr"), fmt.Sprintf("%s test/1 %d of 1,000", scraper, o.Affected[0].Refused))
		assert.Regexp(t, `to GET /items/{id2}.* 1,000 got 200`, b.text("#candidate-0 .callers tbody tr"))
		assert.Contains(t, b.text("#candidate-0 .passing"), o.Passing[0].Name)
		assert.Contains(t, b.text("#candidate-0 .peaks .limit"), fmt.Sprintf("The limit, 20/m: %d callers", o.CallersRefused))
		assert.Equal(t, "0", b.evaluate(`document.querySelectorAll('#candidate-1 :is(.limit, .try)').length`), "under two limits, one peak does not decide")
		assert.Contains(t, b.text("#disputed"), fmt.Sprintf("%d callers would be refused by only some", o.CallersRefused-report.Candidates[1].CallersRefused))
		assert.Equal(t, "true,false", b.evaluate(`[...document.querySelectorAll('.bars.refused')].map(plot => [...plot.children].some(i => i.offsetHeight === 109))`), "one scale")

		if width == 1200 {
			text, hasBars := b.printed()
			assert.True(t, hasBars)
			for _, c := range o.Affected {
				assert.Contains(t, text, c.Name+"\ntest/1")
			}
		}

		last := o.Affected[len(o.Affected)-1].Name + " test/1"
		assert.NotContains(t, b.text("#candidate-0"), last)
		for range 5 { // Two links and a list come first.
			require.NoError(t, chromedp.Do(b.ctx, chromedp.KeyEvent("\t")))
			if b.evaluate(`document.activeElement.matches('summary')`) == "true" {
				require.NoError(t, chromedp.Do(b.ctx, chromedp.KeyEvent("\r")))
			}
		}
		assert.Contains(t, b.text("#candidate-0"), last)
		assert.Equal(t, "INPUT", b.evaluate(`document.activeElement.tagName`))

		// The reader tries 200 in place of 20, and the page says what a replay of that would.
		b.evaluate(`document.querySelector('.try input').value = ''`)
		require.NoError(t, chromedp.Do(b.ctx, chromedp.SendKeys("#candidate-0 .try input", "200")))
		assert.Len(t, replayed(t, log, "--limit", "200/m").Candidates[0].Affected, 1)
		assert.Contains(t, b.text(".try output"), "200/m would refuse 1 of 302 callers: "+scraper)

		require.NoError(t, chromedp.Do(b.ctx, chromedp.Click("#when summary")))
		assert.Contains(t, b.text("#when tbody tr"), "2026-03-28 23:")
		assert.Equal(t, "0", b.evaluate(`document.documentElement.scrollWidth - document.documentElement.clientWidth`), "with every list open")

		b.open(width, "suggest", log)
		assert.Contains(t, b.text("#outliers"), guesser)
		_, stderr, ok := run(t, "check", write(t, t.TempDir(), "ratelimit.yaml", b.evaluate(`document.querySelector('#config').innerText`)))
		assert.True(t, ok, stderr)

		long := strings.Replace(hostileLog, "<b>", "<b>"+strings.Repeat("W", 500), 1)
		b.open(width, "replay", logFile(t, "<img src=x>\n"+strings.Repeat(hostileLog+long, 3)),
			"--config", configFile(t, "accounts: [{keys: keys.yaml}]\nrules: {api: {key: account, limits: 1/m}}"))
		assert.Equal(t, "1", b.evaluate(`document.querySelectorAll('script, img, td b, output b').length`))
		for _, text := range []string{"<img src=x>", `<script>alert(2)</script>\x1b[2J\n`, `<img/src=x/onerror=alert(1)>\u009b2J\u202e`} {
			assert.Contains(t, b.text("body"), text)
		}
	}
}
