package sqltest

import (
	"database/sql"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

// releasedSchemas create the tables of records and of the index. Applications have this SQL in their migrations.
var releasedSchemas = map[sqlstore.Dialect]string{
	sqlstore.PostgreSQL: `CREATE TABLE IF NOT EXISTS "ratelimit_records" (
    name       bytea  PRIMARY KEY,
    record     bytea  NOT NULL,
    revision   bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS ratelimit_records_expires_at ON "ratelimit_records" (expires_at);
CREATE TABLE IF NOT EXISTS "ratelimit_records_index" (
    name    bytea  PRIMARY KEY,
    ends_at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS ratelimit_records_index_ends ON "ratelimit_records_index" (ends_at);
`,
	sqlstore.MySQL: "CREATE TABLE IF NOT EXISTS `ratelimit_records`" + ` (
    name       VARBINARY(128) PRIMARY KEY,
    record     MEDIUMBLOB     NOT NULL,
    revision   BIGINT         NOT NULL,
    expires_at BIGINT         NOT NULL,
    INDEX ratelimit_records_expires_at (expires_at)
) ENGINE = InnoDB;
` + "CREATE TABLE IF NOT EXISTS `ratelimit_records_index`" + ` (
    name    VARBINARY(512) PRIMARY KEY,
    ends_at BIGINT         NOT NULL,
    INDEX ratelimit_records_index_ends (ends_at)
) ENGINE = InnoDB;
`,
}

func TestSchemasNeverChange(t *testing.T) {
	for dialect, schema := range releasedSchemas {
		s := sqlstore.New(sql.OpenDB(hooks{}), dialect)
		assert.Equal(t, schema, s.Schema()+s.Index().Schema())
	}
}

// releasedTables checks the rows that are written to, and read from, the tables as a release created them.
func (d *database) releasedTables(t *testing.T) {
	db := d.db(t)
	exec(t, db, "DROP TABLE IF EXISTS ratelimit_records, ratelimit_records_index")
	for statement := range strings.SplitSeq(strings.TrimSuffix(releasedSchemas[d.dialect], ";\n"), ";\n") {
		exec(t, db, statement)
	}
	t.Run("records", d.releasedRecords)
	t.Run("index", d.releasedIndex)
}

func (d *database) releasedRecords(t *testing.T) {
	db, s := d.db(t), d.openAt(t, "ratelimit_records", func() time.Time { return time.UnixMilli(2_000_000_000_000) })
	for _, c := range []struct {
		req          store.Request
		name, record string
		expiresAt    int64
	}{
		{
			store.Request{
				Op: protocol.Take, Key: store.Key{Rule: "api", Kind: "ip", ID: "192.0.2.1"}, Cost: 7,
				Limits: []protocol.Limit{{Algorithm: protocol.Calendar, Count: 100, Window: protocol.Month}},
			},
			"api:p20bzWW7ie2jzU1cTjxGAQ",
			"a752020000000000204aa9d10100000000000000040024a59f000700000000000000204aa9d1010000000000000000000000000000d89ff0d10100000000",
			2001196800000,
		},
		{
			store.Request{Op: protocol.Ban, Key: store.Key{Rule: "api", Kind: "custom.tenant", ID: "acme"}, Duration: store.Forever},
			"api:yaPURbkqA5w0At9te7ZVNQ",
			"a752010000000000204aa9d1010000000000000100000000000000000000000000000000ffffffffffff00000000000000000000",
			283474976710655,
		},
	} {
		c.req.Timeout = time.Minute
		_, err := s.Do(t.Context(), c.req)
		require.NoError(t, err)

		var record []byte
		var expiresAt int64
		query := "SELECT record, expires_at FROM ratelimit_records WHERE name = " + d.bytes([]byte(c.name))
		require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&record, &expiresAt))
		clear(record[3:7]) // The record's id is random.
		assert.Equal(t, c.record, hex.EncodeToString(record))
		assert.Equal(t, c.expiresAt, expiresAt)
	}
}

func (d *database) releasedIndex(t *testing.T) {
	db := d.db(t)
	x := sqlstore.New(db, d.dialect).Index()
	for _, e := range formattest.IndexEntries {
		exec(t, db, fmt.Sprintf("INSERT INTO ratelimit_records_index (name, ends_at) VALUES (%s, %d)", d.bytes([]byte(e.Name)), e.End))
	}
	listed, err := x.List(t.Context(), "", store.MaxIndexBatch)
	require.NoError(t, err)
	assert.Equal(t, formattest.IndexEntries, formattest.AsStored(listed))

	exec(t, db, "DELETE FROM ratelimit_records_index")
	require.NoError(t, x.Add(t.Context(), formattest.IndexEntries.ToAdd()))
	assert.Equal(t, len(formattest.IndexEntries), count(t, db, "ratelimit_records_index"))
	for _, e := range formattest.IndexEntries {
		row := fmt.Sprintf("ratelimit_records_index WHERE name = %s AND ends_at = %d", d.bytes([]byte(e.Name)), e.End)
		assert.Equal(t, 1, count(t, db, row), "%q", e.Name)
	}
}
