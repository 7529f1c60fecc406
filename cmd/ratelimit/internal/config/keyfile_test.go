package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

func tableOf(text string) (*accounts.Table, error) {
	return readKeys(strings.NewReader(text), int64(len(text)))
}

// withHashes puts the hashes of the keys "a" and "b" in place of <a> and <b>.
var withHashes = strings.NewReplacer("<a>", fmt.Sprintf("%x", accounts.HashOf("a")), "<b>", fmt.Sprintf("%X", accounts.HashOf("b"))).Replace

func TestAFileOfKeysMayHaveAnyForm(t *testing.T) {
	plain := withHashes("- {sha256: <a>, account: \"acme\", tier: \"vip\"}\n- {sha256: <b>, account: 007}\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for _, text := range []string{
		plain, utf16, "\ufeff" + plain, strings.ReplaceAll(plain, "\n", "\r\n"), strings.ReplaceAll("# keys\n"+plain, "\n", "\r"),
		"---\n# keys\n\n" + strings.ReplaceAll(plain, "}\n", "} # a note\n\n"),
		"- account: acme\n  # a note\n  sha256: <a>\n  tier: vip\n- {sha256: <b>, account: '007', tier: null}",
		"- {sha256: <b>, account: \"007\"}\n- {sha256: <a>,\n   account: \"\\u0061cme\", tier: vip}",
		`[{"sha256": "<a>", "account": "acme", "tier": "vip"},` + "\n// a note\n" + `{"sha256": "<b>", "account": "007"}]`,
	} {
		table, err := tableOf(withHashes(text))
		require.NoError(t, err, text)
		assert.Equal(t, []accounts.Caller{{Account: "acme", Tier: "vip"}, {Account: "007"}, {}},
			[]accounts.Caller{table.Find(accounts.HashOf("a")), table.Find(accounts.HashOf("b")), table.Find(accounts.HashOf("c"))}, text)
		tier, _ := table.TierOf("acme")
		assert.Equal(t, "vip", tier)
	}
}

func manyEntries(n int, format string) string {
	var file strings.Builder
	for i := range n {
		fmt.Fprintf(&file, format, accounts.HashOf(fmt.Sprint(i)), i)
	}
	return file.String()
}

const plainEntry, blockEntry = "- {sha256: %x, account: \"customer-%d\", tier: \"vip\"}\n", "- sha256: %x\n  account: customer-%d\n"

func TestAMistakeAmongKeysHasItsLine(t *testing.T) {
	for before, lines := range map[string]int{manyEntries(5, plainEntry): 5, manyEntries(5000, blockEntry): 10_000} {
		for mistake, cause := range map[string]string{
			"- {sha256: <a>, account: a}\n- {sha256: <a>, account: b}":            "also on line",
			"- {sha256: <a>, account: a}\n- {sha256: <b>, account: a, tier: vip}": "another tier on line",
			"- {sha256: <a>, account: a}\n- {sha256: hunter2, account: a}":        "64 hexadecimal digits",
			"\n- {sha256: <a>, account: \"\"}":                                    "the account is empty",
			"\n- {sha256: <a>, acount: a}":                                        `did you mean "account"`,
			"\n- {sha256: <a>, account: a]":                                       "check the indentation",
		} {
			_, err := tableOf(before + withHashes(mistake))
			require.Error(t, err, mistake)
			assert.Regexp(t, fmt.Sprintf("^line %d: .*%s", lines+2, cause), err.Error())
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func FuzzPlainEntry(f *testing.F) {
	for _, line := range []string{`- {sha256: <a>, account: "a b", tier: "vip"}`, `- {sha256: "<a>", account: 1e3} # a`, `- {sha256: <a>, account: a, tier: null}`} {
		f.Add(withHashes(line))
	}
	f.Fuzz(func(t *testing.T, line string) {
		hash, caller, ok := parsePlainEntry(line)
		root, err := configfile.ReadPart([]byte(line), 1, 0)
		if !ok || err != nil || strings.Contains(line, "\n") {
			return
		}
		require.Len(t, root.Items(), 1)
		wantHash, wantCaller, err := readKey(root.Items()[0])
		require.NoError(t, err)
		assert.Equal(t, wantHash, hash)
		assert.Equal(t, wantCaller, caller)
	})
}

// BenchmarkKeys compares the form that the command writes with one that the YAML library has to read.
func BenchmarkKeys(b *testing.B) {
	for name, format := range map[string]string{"plain": plainEntry, "block": blockEntry} {
		text := manyEntries(1_000_000, format)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := tableOf(text)
				require.NoError(b, err)
			}
		})
	}
}
