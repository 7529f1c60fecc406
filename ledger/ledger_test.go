package ledger

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/memstore"
)

const header = "rule,key,tier,period_start,period_end,used,included,granted,overage\n"

func TestRowsAsTheyAreStored(t *testing.T) {
	formattest.LedgerRows(t)
	formattest.Ledger(t, memstore.NewLedger())

	l := memstore.NewLedger()
	require.NoError(t, l.Put(t.Context(), []protocol.Row{{List: formattest.PeriodList, Name: formattest.PeriodName, Value: formattest.PeriodValue()}}))
	var out strings.Builder
	require.NoError(t, WriteCSV(&out, Month(t.Context(), l, 2127, time.January)))
	assert.Equal(t, header+"plan GET /x,account:a\tb,vip,2127-01-01T00:00:00+01:00,2127-02-01T00:00:00+01:00,123,100,10,13\n", out.String())

	require.NoError(t, l.Put(t.Context(), []protocol.Row{{List: formattest.PeriodList, Name: formattest.PeriodName, Value: "\x02"}}))
	assert.ErrorContains(t, WriteCSV(&out, Month(t.Context(), l, 2127, time.January)), "a later release")
}

func TestACellNeverStartsAFormula(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "  '=1", "\t=1": "\t'=1", "\r=1": "\r'=1",
		"account:a;=1": "account:a;'=1", `account:a;"=1`: `account:a;"'=1`, "account:a-b=c@d": "account:a-b=c@d", "\xff": "\uFFFD",
	} {
		assert.Equal(t, want, asText(text))
	}
}

type down struct{ protocol.Ledger }

func (down) List(context.Context, string, string, int) ([]protocol.Row, error) {
	return nil, errors.New("down")
}

func TestALedgerThatIsDownGivesNoEmptyMonth(t *testing.T) {
	var out strings.Builder
	assert.EqualError(t, WriteCSV(&out, Running(t.Context(), down{}, time.Now())), "down")
	assert.Empty(t, out.String())
}
