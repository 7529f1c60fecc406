package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// These cases have two instances, of which one gets all the traffic. Each has its own browser,
// since that has one folder for downloads. Run with -artifacts to keep the screenshots.
func TestSlow_AdminFleet(t *testing.T) {
	for _, name := range []string{"redis", "postgres"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			browser, url := startBrowser(t, 5*time.Minute), sharedStores[name](t)
			quiet, busy := demo(t, "-store", url), demo(t, "-store", url)
			flood(busy)
			for _, s := range []site{quiet, busy} {
				b := newAdminTab(browser, t)
				b.investigate(s)
				b.lookUp("nobody")
				b.firstLine("Not refused")
			}
		})
	}

	t.Run("a cluster with a node down", func(t *testing.T) {
		t.Parallel()
		nodes, addrs := testserver.RedisCluster(t, 3)
		browser, url := startBrowser(t, 5*time.Minute), "redis+cluster://"+addrs[0]
		quiet, busy := demo(t, "-store", url), demo(t, "-store", url)
		flood(busy)
		require.Eventually(t, func() bool {
			return strings.Contains(quiet.do("GET /admin/usage?format=csv", adminPassword).body, billedRow)
		}, pageWait, 50*time.Millisecond)
		// The node that goes is one of the two that have the summaries.
		hasBoard := func(n testserver.RedisNode) bool { return len(n.Keys(t.Context(), "*~board*").Val()) > 0 }
		require.Eventually(t, func() bool { return slices.ContainsFunc(nodes, hasBoard) }, pageWait, 50*time.Millisecond)
		nodes[slices.IndexFunc(nodes, hasBoard)].Kill()

		for _, s := range []site{quiet, busy} {
			b := newAdminTab(browser, t)
			b.investigate(s)
			b.sees("#alerts", "1 of the store's 3 servers cannot be reached.")
			b.lookUp("nobody")
			b.firstLine("Cannot tell whether they are refused.")
			assert.NotContains(t, evaluate[string](b.tab, `document.body.innerText`), "Not refused")
		}
	})
}

func TestSlow_AdminSeesAnotherInstanceOnTheOtherStores(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"memcached", "mysql"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := sharedStores[name](t)
			quiet, busy := demo(t, "-store", url), demo(t, "-store", url)
			flood(busy)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.Contains(t, quiet.do("GET /admin/caller?key=demo-normal", adminPassword).body, `"refusals":[{"key":"custom.team:demo"`)
			}, pageWait, 100*time.Millisecond)
		})
	}
}

const billedRow = ",3,5,0,0\n" // the reports that flood has had admitted

// flood has an address go far over its limit, and an account over its team's.
func flood(s site) {
	require.Equal(s.t, map[int]int{200: 50, 429: 100}, s.tally(150, "GET /public"))
	require.Equal(s.t, map[int]int{200: 3, 429: 17}, s.tally(20, "POST /v1/reports", normalKey))
}

// investigate does what read-only staff would, on a phone and with a keyboard.
func (b adminTab) investigate(s site) {
	b.t.Helper()
	b.visit("http://support:demo@" + s.Addr + "/admin/")
	b.sees("#most-refused li:first-child", "ip:127.0.0.1", "100 refused")
	b.sees("#heaviest li:first-child", "ip:127.0.0.1", "150 requests")
	b.sees("#charts", "100 refused")
	b.sees("#instances li:nth-child(2)", "version ")
	b.look(900, 1700, "light")
	b.screenshot("fleet")
	b.look(320, 1900, "light")
	b.checkTargets()

	folder, month := b.t.TempDir(), time.Now().UTC().Format("2006-01")
	b.command("Page.setDownloadBehavior", map[string]any{"behavior": "allow", "downloadPath": folder})
	b.run(chromedp.SetValue("#month", month))
	b.run(chromedp.Focus("#month"))
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		assert.Contains(t, s.do("GET /admin/usage?format=csv", adminPassword).body, billedRow)
	}, pageWait, 50*time.Millisecond)
	b.run(chromedp.KeyEvent(kb.Tab + kb.Enter))
	b.sees("#download", "Downloaded usage-"+month+".csv")
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		file, _ := os.ReadFile(filepath.Join(folder, "usage-"+month+".csv"))
		assert.Regexp(t, "\nreports,account:demo-normal,,"+month+"-01T00:00:00Z,.*"+billedRow, string(file))
	}, pageWait, 50*time.Millisecond)

	b.typeInto("#query", "demo-normal")
	b.run(chromedp.KeyEvent(kb.Enter))
	b.firstLine("under team, as custom.team:demo: over the limit")
	assert.NotContains(b.t, evaluate[string](b.tab, `document.body.innerText`), "Not refused")
	b.look(320, 900, "light")
	b.screenshot("fleet-caller")
}
