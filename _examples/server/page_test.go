package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// Run with -artifacts to keep the screenshot.
func TestSlow_PageDrainsAndCountsDown(t *testing.T) {
	ctx, s := startBrowser(t, 2*time.Minute), demo(t)
	run := func(action chromedp.Action[chromedp.Void]) {
		t.Helper()
		require.NoError(t, chromedp.Do(ctx, action))
	}
	until := func(condition string) {
		t.Helper()
		_, err := chromedp.Run(ctx, chromedp.Poll[bool](condition))
		require.NoError(t, err, condition)
	}

	run(chromedp.Navigate("http://" + s.Addr))
	for left := 10; left >= 0; left-- {
		until(fmt.Sprintf(`$('count').textContent == '%d of 10 left' && $('bar').value == %[1]d && !$('notice').textContent`, left))
		run(chromedp.Click("#hello"))
	}
	const seconds = `+/Try again in (\d+) s/.exec($('notice').textContent)?.[1]`
	until(`(window.first = ` + seconds + `) > 0`)
	until(seconds + ` < window.first`)

	png, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "page.png"), png, 0o600))

	run(chromedp.SendKeys("#account", "demo-v"))
	until(`$('count').textContent == '100 of 100 left' && !$('notice').textContent`)
	run(chromedp.Click("#export"))
	until(`$('count').textContent == '90 of 100 left'`)
}
