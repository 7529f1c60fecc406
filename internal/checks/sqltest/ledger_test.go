package sqltest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// releasedLedger is the table as the first release with a ledger has made it.
var releasedLedger = map[sqlstore.Dialect]string{
	sqlstore.PostgreSQL: `CREATE TABLE released_ledger (
		list bytea NOT NULL, name bytea NOT NULL, value bytea NOT NULL, expires_at bigint NOT NULL, PRIMARY KEY (list, name))`,
	sqlstore.MySQL: `CREATE TABLE released_ledger (
		list VARBINARY(32) NOT NULL, name VARBINARY(700) NOT NULL, value MEDIUMBLOB NOT NULL, expires_at BIGINT NOT NULL, PRIMARY KEY (list, name))`,
}

func (d *database) ledger(t *testing.T) {
	db := d.db(t)
	l := sqlstore.New(db, d.dialect).Ledger()
	_, err := l.List(t.Context(), "2100-01", "", 2)
	assert.ErrorContains(t, err, "call the ledger's CreateTable")
	require.NoError(t, l.CreateTable(t.Context()))
	formattest.Ledger(t, l)

	_, err = db.ExecContext(t.Context(), releasedLedger[d.dialect])
	require.NoError(t, err)
	formattest.Ledger(t, sqlstore.New(db, d.dialect, sqlstore.Table("released")).Ledger())
}
