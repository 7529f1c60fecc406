package accesslog

import (
	"encoding/json"
	"regexp"
	"strings"
)

const (
	isoStamp  = `\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)`
	nanoStamp = `\d{4}-\d\d-\d\dT[\d:]+\.\d{9}(?:Z|[+-]\d\d:\d\d)`
	colour    = `(?:\x1b\[[\d;]*m)?`
	bsdStamp  = `[A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:\d\d(?:\.\d+)?`
)

var (
	// A container runtime on Kubernetes writes the stream, and P for a part of a long line or F for its end.
	criPrefix = regexp.MustCompile(`^` + isoStamp + ` (stdout|stderr) ([FP])(?: |$)`)

	otherPrefix = regexp.MustCompile(`^(?:` + strings.Join([]string{
		`<\d+>1 \S+ \S+ \S+ \S+ \S+ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+) \x{feff}?`,              // syslog, by RFC 5424
		`(?:<\d+>)?(?:` + bsdStamp + `|` + isoStamp + `) (?:\S+ )?[\w./@-]+(?:\[\d+\])?: +`, // by RFC 3164, and as rsyslog and journalctl write it
		colour + `[\w.-]+ +\|` + colour + ` ` + colour + `(?:` + nanoStamp + ` )?`,          // docker compose logs
		nanoStamp + ` `, // docker logs and kubectl logs, with --timestamps
	}, "|") + `)`)
)

// An unwrapper takes off what Docker, Kubernetes or syslog has put round a server's lines. It is for one file.
type unwrapper struct {
	parts [2]string // of a long line that has yet to end, on standard output and on standard error
}

// unwrap returns the server's own line, or the line as it is if it has no wrapper. It returns "" for a part of a line.
func (u *unwrapper) unwrap(line string) string {
	if strings.HasPrefix(line, "{") {
		var docker struct{ Log, Stream string }
		if !strings.Contains(line, `"stream"`) || json.Unmarshal([]byte(line), &docker) != nil || docker.Log == "" {
			return line
		}
		return u.join(docker.Stream, docker.Log, strings.HasSuffix(docker.Log, "\n"))
	}
	if first, rest, _ := strings.Cut(line, " "); strings.HasPrefix(rest, "- ") && !strings.HasPrefix(first, "<") {
		return line // This is the common format, which need not wait for the expressions.
	}
	if m := criPrefix.FindStringSubmatch(line); m != nil {
		return u.join(m[1], line[len(m[0]):], m[2] == "F")
	}
	return line[len(otherPrefix.FindString(line)):]
}

func (u *unwrapper) join(stream, part string, isLast bool) string {
	parts := &u.parts[0]
	if stream == "stderr" {
		parts = &u.parts[1]
	}
	line := shorten(*parts+part, MaxLine+1) // That is enough to be refused as too long.
	if !isLast {
		*parts = line
		return ""
	}
	*parts = ""
	return line
}
