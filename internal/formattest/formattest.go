// Package formattest checks how a store treats the bytes that it finds: every
// released format, a later one, and garbage.
package formattest

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/testdata"
)

// A Record is stored bytes, and what a Peek must find in them at a given time.
type Record struct {
	About    string
	Key      protocol.Key
	Name     string
	Hex      string
	At       int64
	Limits   []protocol.Limit
	Usage    []protocol.Usage
	Standing protocol.Standing

	Data []byte `json:"-"`
}

// Records reads testdata/format1.json. Records are only ever added to such a file.
func Records(t testing.TB) []Record { return read(t, "format1.json") }

// AllRecords reads the records of every format, in order.
func AllRecords(t testing.TB) []Record {
	return slices.Concat(Records(t), read(t, "format2.json"), read(t, "format3.json"))
}

func read(t testing.TB, name string) (records []Record) {
	text, err := testdata.Formats.ReadFile(name)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &records))
	for i := range records {
		records[i].Data, err = hex.DecodeString(records[i].Hex)
		require.NoError(t, err)
	}
	return records
}

// Storage reaches under a store. Names are those of protocol.Key.String.
type Storage struct {
	OpenAt func(t *testing.T, now func() time.Time) store.Store
	Put    func(name string, data []byte)
	Get    func(name string) []byte
}

// Run runs the checks as subtests of t.
func Run(t *testing.T, s Storage) {
	var r Record
	st := s.OpenAt(t, func() time.Time { return time.UnixMilli(r.At) })
	do := func(op protocol.Op) (protocol.Result, error) {
		return st.Do(t.Context(), protocol.Request{Op: op, Key: r.Key, Timeout: time.Minute, Cost: 1, Limits: r.Limits, Duration: time.Hour})
	}
	records := AllRecords(t)
	dayAndSliding := records[slices.IndexFunc(records, func(r Record) bool {
		return r.About == "a day beside a sliding window, after the clock stepped back"
	})]

	t.Run("every format", func(t *testing.T) {
		for _, r = range records {
			assert.Equal(t, r.Name, r.Key.String(), r.About)
			s.Put(r.Name, r.Data)
			for _, op := range []protocol.Op{protocol.Peek, protocol.Probe, protocol.Peek} { // read, write back, read again
				res, err := do(op)
				require.NoError(t, err, r.About)
				assert.False(t, res.Repaired, r.About)
				assert.Equal(t, r.Usage, res.Usage, r.About)
				assert.Equal(t, r.Standing, res.Standing, r.About)
			}
			assert.Equal(t, r.Data[:3], s.Get(r.Name)[:3], "%s keeps its format", r.About)
		}
	})

	t.Run("a record goes back to format 1 when its period has ended", func(t *testing.T) {
		r = dayAndSliding
		s.Put(r.Name, r.Data)
		r.At, r.Limits = r.At+protocol.Day.Milliseconds(), r.Limits[:1]
		_, err := do(protocol.Take)
		require.NoError(t, err)
		assert.EqualValues(t, 1, s.Get(r.Name)[2])
	})

	t.Run("a record leaves format 3 when its boost has ended", func(t *testing.T) {
		r = records[slices.IndexFunc(records, func(r Record) bool { return r.About == "a boost alone" })]
		s.Put(r.Name, r.Data)
		r.At += time.Hour.Milliseconds()
		_, err := do(protocol.Take)
		require.NoError(t, err)
		assert.EqualValues(t, 1, s.Get(r.Name)[2])
	})

	r = records[0]
	t.Run("a newer format is left alone", func(t *testing.T) {
		for _, data := range [][]byte{[]byte("\xa7R\x02"), slices.Concat([]byte("\xa7R\x02"), r.Data[3:]), slices.Concat([]byte("\xa7R\x03"), dayAndSliding.Data[3:]), []byte("\xa7R\x04")} {
			s.Put(r.Name, data)
			for op := protocol.Take; op <= protocol.Probe; op++ {
				_, err := do(op)
				require.ErrorIs(t, err, store.ErrNewerFormat)
				assert.Equal(t, data, s.Get(r.Name))
			}
		}
	})

	t.Run("garbage is replaced and reported", func(t *testing.T) {
		for _, data := range [][]byte{[]byte("7"), []byte("garbage"), make([]byte, 100_000), r.Data[:30], append(slices.Clone(r.Data), 0)} {
			s.Put(r.Name, data)
			for i, repaired := range []bool{true, false} {
				res, err := do(protocol.Take)
				require.NoError(t, err)
				assert.Equal(t, repaired, res.Repaired)
				assert.EqualValues(t, i+1, res.Usage[0].Used)
			}
		}
	})

	t.Run("damage causes no error", func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 4))
		for i := range 30 * len(records) {
			r = records[i%len(records)]
			data := slices.Clone(r.Data)
			for range 1 + rng.IntN(3) {
				data[len(data)-1-rng.IntN(1+rng.IntN(len(data)-3))] = byte(rng.Uint32())
			}
			s.Put(r.Name, data)
			_, err := do(protocol.Take)
			if data[2] == 1 || !errors.Is(err, store.ErrNewerFormat) { // which damage to a later format can look like
				require.NoError(t, err, "%x", data)
			}
		}
	})
}
