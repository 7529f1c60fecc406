package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/report"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

const logsHelp = "It reads the logs of " + accesslog.Servers + `, gzipped or not, and in any order. "-" is standard input.`

// logFlags are the flags that replay and suggest share.
type logFlags struct {
	format, html   string
	json           bool
	trustedProxies []string
}

func (f *logFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.format, "format", "", "the nginx `log_format` of a log that is in none of the usual formats")
	cmd.Flags().StringSliceVar(&f.trustedProxies, "trusted-proxies", nil, "the `networks` whose X-Forwarded-For names the client, if the log has that")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the report as JSON")
	cmd.Flags().StringVar(&f.html, "html", "", "also write the report to this `file`, as one page with plots")
	_ = cmd.MarkFlagFilename("html", "html") // It fails only for a flag that does not exist.
}

// withLog reads the logs at paths and passes them to use. Meanwhile it shows progress, if there is a terminal.
func (f *logFlags) withLog(paths, headers []string, use func(*accesslog.Log) error) (err error) {
	if len(paths) == 0 {
		if isTerminal(os.Stdin) {
			return errors.New(`want the file of an access log, or "-" for standard input`)
		}
		paths = []string{accesslog.Stdin}
	}
	options := accesslog.Options{Headers: headers, Progress: new(accesslog.Progress)}
	if f.format != "" {
		if options.Format, err = accesslog.ParseFormat(f.format); err != nil {
			return fmt.Errorf("--format: %w", err)
		}
	}
	if err := errors.Join(f.checkPage(), config.CheckTrustedProxies(f.trustedProxies)); err != nil {
		return err
	}
	if isTerminal(os.Stderr) {
		defer report.ShowProgress(os.Stderr, options.Progress)()
	}
	log, err := accesslog.Read(paths, options)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// checkPage finds a wrong --html before a long run, and keeps "--html access.log" from overwriting the log.
func (f *logFlags) checkPage() error {
	if f.html == "" {
		return nil
	}
	if f.html == accesslog.Stdin {
		return errors.New("--html: want the name of the page to write, as in --html report.html")
	}
	if _, err := os.Stat(filepath.Dir(f.html)); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	info, err := os.Stat(f.html)
	if isPage := strings.HasPrefix(strings.ToLower(filepath.Ext(f.html)), ".htm"); err == nil && info.Size() > 0 && !isPage {
		return fmt.Errorf("--html: %s exists and is no .html file; want the name of the page to write, as in --html report.html", f.html)
	}
	return nil
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// write prints a report and writes its page. The suggestion is nil for a replay.
func (f *logFlags) write(out io.Writer, r *replay.Report, s *suggest.Suggestion) (err error) {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	switch {
	case f.json && s != nil:
		err = encoder.Encode(s)
	case f.json:
		err = encoder.Encode(r)
	case s != nil:
		_, err = io.WriteString(out, report.SuggestionText(s))
	default:
		_, err = io.WriteString(out, report.ReplayText(r))
	}
	if unreadable := r.SkippedLines - r.WithoutRequest; unreadable > 0 { // The report may have gone to a file or a script.
		fmt.Fprintf(os.Stderr, "ratelimit: warning: %d of the log's lines cannot be read; the report shows the first: %s\n", unreadable, r.FirstSkipped.Cause)
	}
	if s != nil && r.ProxyNote != "" { // The suggested limits would refuse nearly everybody.
		fmt.Fprintln(os.Stderr, "ratelimit: warning:", r.ProxyNote)
	}
	if err != nil || f.html == "" {
		return err
	}
	var page bytes.Buffer
	if err := report.WritePage(&page, r, s); err != nil {
		return err
	}
	return os.WriteFile(f.html, page.Bytes(), 0o644)
}
