package sqltest

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

func (d *database) runIndex(t *testing.T, schema string) {
	db := d.db(t)
	storetest.RunIndex(t, func(t *testing.T) store.Index {
		x := sqlstore.New(db, d.dialect, sqlstore.Table(schema+"."+d.newTable(t))).Index()
		require.NoError(t, x.CreateTable(t.Context()))
		return x
	})

	t.Run("instances create the table at once", func(t *testing.T) {
		x := sqlstore.New(db, d.dialect, sqlstore.Table(strings.Repeat("x", 50))).Index()
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { assert.NoError(t, x.CreateTable(t.Context())) })
		}
		wg.Wait()
	})

	t.Run("the table is opt-in, and can come from a migration", func(t *testing.T) {
		exec(t, db, "DROP TABLE IF EXISTS ratelimit_records, ratelimit_records_index")
		s := sqlstore.New(db, d.dialect)
		require.NoError(t, s.CreateTable(t.Context()))
		_, err := s.Index().List(t.Context(), "", 1)
		assert.ErrorContains(t, err, "table ratelimit_records_index is missing")

		for statement := range strings.SplitSeq(strings.TrimSuffix(s.Index().Schema(), ";\n"), ";\n") {
			exec(t, db, statement)
		}
		_, err = s.Index().List(t.Context(), "", 1)
		assert.NoError(t, err)
	})
}
