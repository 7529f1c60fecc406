package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// pageWait bounds every wait for the page. It leaves room for a busy machine.
const pageWait = 30 * time.Second

// startBrowser starts a Chromium that lasts until the test ends, or the timeout does.
func startBrowser(t *testing.T, timeout time.Duration) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.Program(t, "CHROMIUM", "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU, chromedp.WindowSize(800, 760), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), timeout) // A tab is checked after the test has ended.
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	require.NoError(t, chromedp.Do(ctx))
	return ctx
}

// A tab is one test's browser tab. Its methods fail the test if they cannot do their work.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// newTab opens an empty tab, in a window of its own so that it is visible.
func newTab(browser context.Context, t *testing.T) tab {
	ctx, cancel := chromedp.NewContext(browser)
	t.Cleanup(cancel)
	b := tab{t, ctx}
	// An exception would otherwise show only as a page that stands still.
	b.beforeLoad(`window.errors = [];
		addEventListener('error', event => errors.push(event.message));
		addEventListener('unhandledrejection', event => errors.push(String(event.reason)))`)
	t.Cleanup(func() {
		if !t.Failed() {
			require.Empty(t, evaluate[[]string](b, `errors`))
		}
	})
	return b
}

func (b tab) run(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, action))
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b.t, err, expression)
	return result
}

// command sends a command of the DevTools protocol for which chromedp has no action.
func (b tab) command(method string, params map[string]any) {
	b.t.Helper()
	b.run(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		return target.Call(ctx, method, params, nil)
	}))
}

// beforeLoad runs the script ahead of the page's own, at every load.
func (b tab) beforeLoad(script string) {
	b.t.Helper()
	b.command("Page.addScriptToEvaluateOnNewDocument", map[string]any{"source": script})
}

// open loads the page, and waits for the given count.
func (b tab) open(s site, count string) {
	b.t.Helper()
	b.run(chromedp.Navigate("http://" + s.Addr))
	b.shows("count", count)
}

func (b tab) click(id string) {
	b.t.Helper()
	b.run(chromedp.Click("#" + id))
}

func (b tab) choose(apiKey string) {
	b.t.Helper()
	b.run(chromedp.SetValue("#account", apiKey))
}

func (b tab) text(id string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`$(%q).textContent`, id))
}

// until waits for a condition in JavaScript, and reports what the page said if it never holds.
func (b tab) until(condition string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Poll[bool](condition,
		chromedp.WithPollingInterval(20*time.Millisecond), chromedp.WithPollingTimeout(pageWait)))
	if err != nil {
		b.t.Fatalf("waiting for %s: %v\nThe page says:\n%s", condition, err, evaluate[string](b, `document.body.innerText`))
	}
}

// shows waits until the element's whole text matches the regular expression.
func (b tab) shows(id, pattern string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`new RegExp(%q).test($(%q).textContent)`, "^(?:"+pattern+")$", id))
}

// hide puts the tab out of sight, as a user does by minimizing its window, and returns the way back.
func (b tab) hide() (show func()) {
	b.t.Helper()
	var window struct {
		ID int `json:"windowId"`
	}
	b.run(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		return target.Call(ctx, "Browser.getWindowForTarget", map[string]any{}, &window)
	}))
	setState := func(state string) {
		b.command("Browser.setWindowBounds", map[string]any{"windowId": window.ID, "bounds": map[string]any{"windowState": state}})
	}
	setState("minimized")
	b.until(`document.hidden`)
	return func() { setState("normal") }
}

// screenshot returns the tab as a PNG. Run the tests with -artifacts to keep it.
func (b tab) screenshot(name string) []byte {
	b.t.Helper()
	png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), png, 0o600))
	return png
}
