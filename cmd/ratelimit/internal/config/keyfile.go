package config

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

const (
	maxKeysMegabytes = 500

	// The YAML library needs twenty times the size of its text, so it gets a list in parts. What is no such list has to fit in one.
	partSize         = 256 << 10
	maxPartMegabytes = 8

	shortestEntry = len(`- {sha256: , account: a}`) + 2*len(accounts.Hash{})
)

// KeyEntry returns the line for a key in a file of keys.
func KeyEntry(key string, c accounts.Caller) string {
	entry := fmt.Sprintf("- {sha256: %x, account: %q", accounts.HashOf(key), c.Account)
	if c.Tier != "" {
		entry += fmt.Sprintf(", tier: %q", c.Tier)
	}
	return entry + "}\n"
}

// asUTF8 follows a byte-order mark, as the YAML library would.
func asUTF8(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

// A keyReader reads a file of keys. It takes the lines that [KeyEntry] writes by itself,
// which is several times as fast as the YAML library, and collects any others for that.
type keyReader struct {
	table       *accounts.TableBuilder
	part        []byte
	linesBefore int // the part
}

var errPartTooLarge = fmt.Errorf(`beyond %d MB, want a list in which each entry starts a line with "- ", as "ratelimit key" writes them`, maxPartMegabytes)

// readKeys reads a file of the given size.
func readKeys(file io.Reader, size int64) (*accounts.Table, error) {
	if size > maxKeysMegabytes<<20 {
		return nil, fmt.Errorf("the file is larger than %d MB", maxKeysMegabytes)
	}
	r := keyReader{table: accounts.NewTableBuilder(int(size) / shortestEntry)}
	lines := bufio.NewScanner(asUTF8(file))
	lines.Buffer(make([]byte, 64<<10), maxPartMegabytes<<20)
	for number := 1; lines.Scan(); number++ {
		if err := r.readLine(lines.Text(), number); err != nil {
			return nil, err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, errPartTooLarge
	}
	if err := cmp.Or(lines.Err(), r.readPart()); err != nil {
		return nil, err
	}
	return r.table.Table()
}

func (r *keyReader) readLine(line string, number int) error {
	text := strings.TrimSpace(line)
	hash, caller, isPlain := parsePlainEntry(text)
	if isPlain || len(r.part) > partSize && strings.HasPrefix(text, "- ") {
		if err := r.readPart(); err != nil {
			return err
		}
	}
	switch {
	case isPlain:
		r.table.Add(hash, caller, number)
	case len(r.part) > maxPartMegabytes<<20:
		return fmt.Errorf("line %d: %w", number, errPartTooLarge)
	case len(r.part) > 0:
		r.part = append(append(r.part, line...), '\n')
	case text != "" && text[0] != '#' || strings.Contains(line, "\r"):
		r.part, r.linesBefore = append(append(r.part, line...), '\n'), number-1
	}
	return nil
}

// readPart reads the lines that have been collected.
func (r *keyReader) readPart() error {
	if len(r.part) == 0 {
		return nil
	}
	root, err := configfile.ReadPart(r.part, maxPartMegabytes, r.linesBefore)
	r.part = r.part[:0]
	if errors.Is(err, configfile.ErrEmpty) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, n := range root.Items() {
		hash, caller, err := readKey(n)
		if err != nil {
			return err
		}
		r.table.Add(hash, caller, n.Line())
	}
	return nil
}

// parsePlainEntry reports false for anything but a valid entry in the form of [KeyEntry], with or without quotes and a comment.
func parsePlainEntry(line string) (hash accounts.Hash, c accounts.Caller, ok bool) {
	digits, rest := cutField(line, "- {sha256: ")
	c.Account, rest = cutField(rest, ", account: ")
	c.Tier, rest = cutField(rest, ", tier: ")
	hash, ok = parseHash(digits)
	// YAML ends a line at more than a line feed.
	ok = ok && !strings.ContainsAny(line, "\r\u0085\u2028\u2029")
	return hash, c, ok && (rest == "}" || strings.HasPrefix(rest, "} #")) && c.Check() == nil
}

// cutField returns the value after the start, if that has nothing which YAML treats specially. Otherwise it returns text as the rest.
func cutField(text, start string) (value, rest string) {
	after, found := strings.CutPrefix(text, start)
	if !found {
		return "", text
	}
	if quoted, isQuoted := strings.CutPrefix(after, `"`); isQuoted {
		value, rest, found = strings.Cut(quoted, `"`)
		found = found && !strings.Contains(value, `\`)
	} else {
		rest = strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.")
		value = after[:len(after)-len(rest)]
		found = !strings.EqualFold(value, "null")
	}
	if !found {
		return "", text
	}
	return value, rest
}

func parseHash(digits string) (hash accounts.Hash, ok bool) {
	if len(digits) != hex.EncodedLen(len(hash)) {
		return hash, false
	}
	_, err := hex.Decode(hash[:], []byte(digits))
	return hash, err == nil
}

// readKey quotes no value in its errors, in case somebody has pasted a key itself.
func readKey(n configfile.Node) (hash accounts.Hash, caller accounts.Caller, _ error) {
	const want = `entries such as "- {sha256: HASH, account: NAME, tier: NAME}", which "ratelimit key" makes`
	known := []string{"sha256", "account", "tier"}
	fields, err := n.Fields(want, known)
	if err != nil {
		return hash, caller, n.Errorf("want %s", want)
	}
	hasHash := false
	for _, f := range fields {
		switch text := f.Value.String(); f.Name {
		case "sha256":
			hash, hasHash = parseHash(text)
			if !hasHash {
				return hash, caller, f.Value.Errorf(`want the 64 hexadecimal digits of the key's SHA-256; "ratelimit key --stdin" hashes a key`)
			}
		case "account":
			caller.Account = text
		case "tier":
			if !f.Value.IsNull() {
				caller.Tier = text
			}
		default:
			if len(f.Name) > len("accounts") {
				return hash, caller, f.Key.Errorf("unknown field; want %s", want)
			}
			return hash, caller, unknown(f.Key, "field", known)
		}
	}
	if !hasHash {
		return hash, caller, n.Errorf("want %s", want)
	}
	return hash, caller, n.Wrap(caller.Check())
}

// listHashes passes found each hash that a file mentions, whatever else is wrong with it. It leaves out lines that are comments.
func listHashes(file io.Reader, found func(accounts.Hash)) error {
	lines := bufio.NewScanner(asUTF8(file))
	lines.Buffer(make([]byte, 64<<10), maxKeysMegabytes<<20)
	isNoDigit := func(c rune) bool { return (c < '0' || c > '9') && (c < 'a' || c > 'f') && (c < 'A' || c > 'F') }
	for lines.Scan() {
		line := bytes.TrimSpace(lines.Bytes())
		if bytes.HasPrefix(line, []byte("#")) || bytes.HasPrefix(line, []byte("//")) {
			continue
		}
		for word := range bytes.FieldsFuncSeq(line, isNoDigit) {
			if hash, ok := parseHash(string(word)); ok {
				found(hash)
			}
		}
	}
	return lines.Err()
}
