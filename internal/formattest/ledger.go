package formattest

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// These are a row of each kind, as the first release with a ledger has stored them. They are only ever added to.
const (
	PeriodList = "2127-01"
	PeriodName = "account:a%09b\tplan GET /x\t4954431600000\t4957110000000\t"

	periodValue = "01" + "0000000000000001" + "0000000000000002" + "0000000000000003" + "0000000000000004" + "0000000000000005" +
		"000000000000007b" + "0000000000000064" + "000000000000000a" + "00000e10" + "00000e10" + "01" + "766970"
	recordValue = "01" + "0000000000000001" + "0000000000000002" + "0000000000000003" +
		"00000004706c616e" + "00000000" + "000000076163636f756e74" + "0000000161" + "a752"
)

// PeriodValue is the value of the row called [PeriodName].
func PeriodValue() string {
	b, _ := hex.DecodeString(periodValue)
	return string(b)
}

// LedgerRows checks that rows are written and read as they have been.
func LedgerRows(t *testing.T) {
	zone := time.FixedZone("", 3600)
	p := ledgerrow.Period{
		Key: "account:a\tb", Rule: "plan GET /x", Start: time.Date(2127, 1, 1, 0, 0, 0, 0, zone), End: time.Date(2127, 2, 1, 0, 0, 0, 0, zone),
		Tier: "vip", Used: 123, Included: 100, Granted: 10, Soft: true, Order: [5]int64{1, 2, 3, 4, 5},
	}
	row := protocol.Row{List: PeriodList, Name: PeriodName, Value: PeriodValue(), Expires: time.Date(2128, 3, 2, 0, 0, 0, 0, time.UTC)}
	assert.Equal(t, row, p.Row(13))
	parsed, err := ledgerrow.ParsePeriod(row)
	require.NoError(t, err)
	assert.Equal(t, p, parsed)

	r := ledgerrow.Record{Key: protocol.Key{Rule: "plan", Kind: "account", ID: "a"}, Order: [3]int64{1, 2, 3}, Data: []byte{0xa7, 0x52}}
	row = r.Row(time.Time{})
	assert.Equal(t, [3]string{"records", r.Key.String(), recordValue}, [3]string{row.List, row.Name, hex.EncodeToString([]byte(row.Value))})
	parsedRecord, err := ledgerrow.ParseRecord(row)
	require.NoError(t, err)
	assert.Equal(t, r, parsedRecord)
}

// Ledger checks an empty ledger against its contract.
func Ledger(t *testing.T, l store.Ledger) {
	ctx, later := t.Context(), time.Now().Add(time.Hour)
	var want []string
	for round, value := range []string{"\x01\x00b", "\xff\x00a", "\x01\xff"} {
		var rows []protocol.Row
		want = nil
		for i := range 700 {
			name := fmt.Sprintf("%c'\xff \t%04d", "AZa"[i*3/700], i)
			if i == 699 {
				name += strings.Repeat("x", protocol.MaxRowName-len(name))
			}
			rows, want = append(rows, protocol.Row{List: "2100-01", Name: name, Value: value, Expires: later}), append(want, name)
		}
		require.NoError(t, l.Put(ctx, append(rows, protocol.Row{List: "2100-02", Name: "other", Value: fmt.Sprint(round), Expires: later})))
	}
	names := func(list, prefix string) (found []string) {
		for row, err := range ledgerrow.Scan(ctx, l, list, prefix) {
			require.NoError(t, err)
			require.Equal(t, "\xff\x00a", row.Value, "the greatest value stays")
			found = append(found, row.Name)
		}
		return found
	}
	require.NoError(t, l.Trim(ctx, time.Now()))
	assert.Equal(t, want, names("2100-01", ""))
	assert.Equal(t, want[234:467], names("2100-01", "Z"))
	assert.Empty(t, names("2100-03", ""))

	if archive, ok := l.(protocol.Archive); ok {
		rows, err := archive.Get(ctx, "2100-01", append(want, "other"))
		require.NoError(t, err)
		assert.Len(t, rows, len(want))
	}

	require.NoError(t, l.Put(ctx, []protocol.Row{{List: "1999-01", Name: "old", Value: "v", Expires: time.Now().Add(-time.Minute)}}))
	require.NoError(t, l.Trim(ctx, time.Now()))
	assert.Empty(t, names("1999-01", ""))
}
