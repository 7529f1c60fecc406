package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// An adminTab drives the admin page by what it shows. A breach of the page's
// Content-Security-Policy fails the test, as an exception does.
type adminTab struct{ tab }

func newAdminTab(browser context.Context, t *testing.T) adminTab {
	b := adminTab{newTab(browser, t)}
	b.beforeLoad(`addEventListener('securitypolicyviolation', event => errors.push(event.violatedDirective))`)
	return b
}

func (b adminTab) visit(url string) {
	b.t.Helper()
	b.run(chromedp.Navigate(url))
}

// waitFor polls from outside the page, whose policy forbids the eval that chromedp.Poll needs.
func (b adminTab) waitFor(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(pageWait); !evaluate[bool](b.tab, "Boolean("+condition+")"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("waiting for %s\nErrors: %v\nThe page says:\n%s", condition,
				evaluate[[]string](b.tab, `errors`), evaluate[string](b.tab, `document.body.innerText`))
		}
	}
}

// sees waits until the element shows each of the texts.
func (b adminTab) sees(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitFor(fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text))
	}
}

// press clicks the first button or link with that label within an element.
func (b adminTab) press(selector, label string) {
	b.t.Helper()
	find := fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.textContent == %q && !e.disabled && e.checkVisibility())`,
		selector+" :is(button, a, summary)", label)
	b.waitFor(`(e => (e?.click(), e))(` + find + `)`)
}

func (b adminTab) typeInto(selector, text string) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf(`(e => (e?.select(), e?.focus(), e))(document.querySelector(%q))`, selector))
	b.command("Input.insertText", map[string]any{"text": text})
}

func (b adminTab) lookUp(text string) {
	b.t.Helper()
	b.typeInto("#query", text)
	b.click("find")
}

// confirm accepts the open dialog, and waits for the outcome.
func (b adminTab) confirm(outcome string) {
	b.t.Helper()
	b.click("confirm")
	b.sees("#outcome", outcome)
}

// look sets the size of the screen and the color scheme, and checks that the page fits.
func (b adminTab) look(width, height int, scheme string) {
	b.t.Helper()
	b.command("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.command("Emulation.setEmulatedMedia", map[string]any{"features": []map[string]string{{"name": "prefers-color-scheme", "value": scheme}}})
	require.LessOrEqual(b.t, evaluate[int](b.tab, `document.documentElement.scrollWidth`), width)
}

// firstLine waits until the first line of a caller's verdict has the text.
func (b adminTab) firstLine(text string) {
	b.t.Helper()
	b.sees("#verdict > :first-child > :first-child", text)
}

// checkTargets fails if anything that can be pressed is too small for a finger.
func (b adminTab) checkTargets() {
	b.t.Helper()
	require.Empty(b.t, evaluate[[]string](b.tab, `[...document.querySelectorAll('a, button, select, summary, input:not([type=checkbox]), label.check')]
		.filter(e => e.checkVisibility() && Math.min(e.offsetWidth, e.offsetHeight) < 44).map(e => e.outerHTML)`))
}
