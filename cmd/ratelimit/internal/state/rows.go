package state

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Each list is a bucket. What is stored under a name is a checksum, the time of expiry and the row's value.
const (
	checksumSize, expirySize = 4, 8

	trimBatch = 100_000
)

func checksum(name, rest []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(name), crc32.IEEETable, rest)
}

func encode(row protocol.Row) []byte {
	b := make([]byte, checksumSize, checksumSize+expirySize+len(row.Value))
	b = append(binary.BigEndian.AppendUint64(b, uint64(row.Expires.UnixMilli())), row.Value...)
	binary.BigEndian.PutUint32(b, checksum([]byte(row.Name), b[checksumSize:]))
	return b
}

func decode(list string, name, stored []byte) (protocol.Row, error) {
	if len(stored) < checksumSize+expirySize || binary.BigEndian.Uint32(stored) != checksum(name, stored[checksumSize:]) {
		return protocol.Row{}, fmt.Errorf("%w (a row of %q has the wrong checksum)", ErrDamaged, list)
	}
	expires := time.UnixMilli(int64(binary.BigEndian.Uint64(stored[checksumSize:])))
	return protocol.Row{List: list, Name: string(name), Value: string(stored[checksumSize+expirySize:]), Expires: expires}, nil
}

// verify reads every row, and then has bbolt check how the pages fit together.
func verify(tx *bbolt.Tx) error {
	if info, err := os.Stat(tx.DB().Path()); err != nil || info.Size() < tx.Size() {
		return fmt.Errorf("%w (its end is missing)", ErrDamaged)
	}
	err := tx.ForEach(func(list []byte, b *bbolt.Bucket) error {
		if string(list) == about {
			return nil
		}
		return b.ForEach(func(name, stored []byte) error {
			_, err := decode(string(list), name, stored)
			return err
		})
	})
	if err != nil {
		return err
	}
	for problem := range tx.Check() {
		err = fmt.Errorf("%w (%w)", ErrDamaged, problem)
	}
	return err
}

// Put implements store.Ledger.
func (f *File) Put(_ context.Context, rows []protocol.Row) error {
	return f.update(func(tx *bbolt.Tx) error {
		for _, row := range rows {
			b, err := tx.CreateBucketIfNotExists([]byte(row.List))
			if err != nil {
				return err
			}
			name := []byte(row.Name)
			if stored := b.Get(name); stored != nil {
				if old, err := decode(row.List, name, stored); err != nil {
					return err
				} else if old.Value >= row.Value {
					continue
				}
			}
			if err := b.Put(name, encode(row)); err != nil {
				return err
			}
		}
		return nil
	})
}

// List implements store.Ledger.
func (f *File) List(_ context.Context, list, from string, limit int) (page []protocol.Row, err error) {
	err = f.view(func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(list))
		if b == nil {
			return nil
		}
		c := b.Cursor()
		for name, stored := c.Seek([]byte(from)); name != nil && len(page) < limit; name, stored = c.Next() {
			row, err := decode(list, name, stored)
			if err != nil {
				return err
			}
			page = append(page, row)
		}
		return nil
	})
	return page, err
}

// Get implements [protocol.Archive].
func (f *File) Get(_ context.Context, list string, names []string) (rows []protocol.Row, err error) {
	err = f.view(func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(list))
		if b == nil {
			return nil
		}
		for _, name := range names {
			if stored := b.Get([]byte(name)); stored != nil {
				row, err := decode(list, []byte(name), stored)
				if err != nil {
					return err
				}
				rows = append(rows, row)
			}
		}
		return nil
	})
	return rows, err
}

// Outlasts implements [protocol.Archive].
func (*File) Outlasts(string) bool { return true }

// Trim implements store.Ledger. A month's rows all expire together, and the records each at their own time.
func (f *File) Trim(_ context.Context, now time.Time) error {
	return f.update(func(tx *bbolt.Tx) error {
		var expired [][]byte
		err := tx.ForEach(func(list []byte, b *bbolt.Bucket) error {
			name, stored := b.Cursor().First()
			if name == nil || string(list) == about || string(list) == ledgerrow.Records {
				return nil
			}
			row, err := decode(string(list), name, stored)
			if err == nil && !row.Expires.After(now) {
				expired = append(expired, bytes.Clone(list))
			}
			return err
		})
		for _, list := range expired {
			err = errors.Join(err, tx.DeleteBucket(list))
		}
		if b := tx.Bucket([]byte(ledgerrow.Records)); b != nil && err == nil {
			return f.trimRecords(b, now)
		}
		return err
	})
}

func (f *File) trimRecords(b *bbolt.Bucket, now time.Time) error {
	var expired [][]byte
	c := b.Cursor()
	name, stored := c.Seek(f.trimmed)
	for seen := 0; name != nil && seen < trimBatch; seen++ {
		row, err := decode(ledgerrow.Records, name, stored)
		if err != nil {
			return err
		}
		if !row.Expires.After(now) {
			expired = append(expired, []byte(row.Name))
		}
		name, stored = c.Next()
	}
	f.trimmed = slices.Clone(name)
	for _, name := range expired {
		if err := b.Delete(name); err != nil {
			return err
		}
	}
	return nil
}
