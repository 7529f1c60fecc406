package admin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

//go:embed page
var pageFiles embed.FS

// The page has its style and script inline, so that it has no address to get wrong under a prefix.
var (
	style  = readPage("style.css")
	script = readPage("dom.js", "words.js", "server.js", "outcomes.js", "dialog.js", "actions.js", "verdict.js", "caller.js", "bans.js", "traffic.js", "health.js", "ledger.js", "main.js")
	page   = strings.NewReplacer("<!-- style -->", "<style>"+style+"</style>", "<!-- script -->", `<script type="module">`+script+"</script>").
		Replace(readPage("index.html"))

	// Trusted types make the browser refuse any assignment of text to innerHTML and its like.
	contentSecurityPolicy = "default-src 'none'; script-src " + hashSource(script) + "; style-src " + hashSource(style) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// readPage joins files. Their lines end as a browser's do when it checks a hash, however git checked them out.
func readPage(names ...string) string {
	var text []byte
	for _, name := range names {
		file, err := pageFiles.ReadFile("page/" + name)
		if err != nil {
			panic(err)
		}
		text = append(text, file...)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func writePage(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, page)
}
