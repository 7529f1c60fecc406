// Package volatile is a store that loses its data, for tests. It needs no server and no client of one.
package volatile

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Store is a store in memory that loses its records when told to. It is for tests on a fake clock, which no server can have.
type Store struct {
	mu        sync.Mutex
	records   Backup
	evictions int64
	restarts  uint32
}

// A Backup is all the records of a [Store]. The zero value is none.
type Backup map[protocol.Key][]byte

// Save returns the records as they are now.
func (s *Store) Save() Backup {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

// Restart replaces all records by those of a backup.
func (s *Store) Restart(from Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records, s.evictions = maps.Clone(from), 0
	s.restarts++
}

// Evict drops a record, and counts that as a cache does.
func (s *Store) Evict(key protocol.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, key)
	s.evictions++
}

// Node implements store.Store.
func (*Store) Node(protocol.Key) string { return "volatile" }

// Do implements store.Store.
func (s *Store) Do(_ context.Context, req protocol.Request) (res protocol.Result, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch req.Op {
	case protocol.Describe:
		res.Description = protocol.OneNode(protocol.QuickTimeout)
	case protocol.CountEvictions:
		res.Evictions, res.Run = s.evictions, s.restarts
	case protocol.TakeAll:
		var records []*algo.Record
		for _, m := range req.Members {
			records = append(records, s.load(m.Key))
		}
		algo.TakeAll(records, req.Members, &res)
		for i, m := range req.Members {
			s.save(m.Key, records[i])
		}
	default:
		r := s.load(req.Key)
		r.Apply(&req, &res)
		s.save(req.Key, r)
	}
	return res, nil
}

func (s *Store) load(key protocol.Key) *algo.Record {
	r, clock := new(algo.Record), algo.Clock{Now: time.Now().UnixMilli(), Wall: time.Now().UnixMilli()}
	_ = r.Load(s.records[key], clock, rand.Uint32()) // These are our own bytes, so they load.
	if r.TTL() == 0 {
		_ = r.Load(nil, clock, rand.Uint32())
	}
	return r
}

func (s *Store) save(key protocol.Key, r *algo.Record) {
	if s.records == nil {
		s.records = Backup{}
	}
	if r.Changed() {
		s.records[key] = r.Append(nil)
	}
}
