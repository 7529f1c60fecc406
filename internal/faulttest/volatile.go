package faulttest

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Volatile is a store in memory that loses its records when told to. It is for tests on a fake clock, which no server can have.
type Volatile struct {
	mu        sync.Mutex
	records   Backup
	evictions int64
	restarts  uint32
}

// A Backup is all the records of a [Volatile]. The zero value is none.
type Backup map[protocol.Key][]byte

// Save returns the records as they are now.
func (v *Volatile) Save() Backup {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.records)
}

// Restart replaces all records by those of a backup.
func (v *Volatile) Restart(from Backup) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.records, v.evictions = maps.Clone(from), 0
	v.restarts++
}

// Evict drops a record, and counts that as a cache does.
func (v *Volatile) Evict(key protocol.Key) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.records, key)
	v.evictions++
}

// Node implements store.Store.
func (*Volatile) Node(protocol.Key) string { return "volatile" }

// Do implements store.Store.
func (v *Volatile) Do(_ context.Context, req protocol.Request) (res protocol.Result, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch req.Op {
	case protocol.Describe:
		res.Description = protocol.OneNode(protocol.QuickTimeout)
	case protocol.CountEvictions:
		res.Evictions, res.Run = v.evictions, v.restarts
	case protocol.TakeAll:
		var records []*algo.Record
		for _, m := range req.Members {
			records = append(records, v.load(m.Key))
		}
		algo.TakeAll(records, req.Members, &res)
		for i, m := range req.Members {
			v.save(m.Key, records[i])
		}
	default:
		r := v.load(req.Key)
		r.Apply(&req, &res)
		v.save(req.Key, r)
	}
	return res, nil
}

func (v *Volatile) load(key protocol.Key) *algo.Record {
	r, clock := new(algo.Record), algo.Clock{Now: time.Now().UnixMilli(), Wall: time.Now().UnixMilli()}
	_ = r.Load(v.records[key], clock, rand.Uint32()) // These are our own bytes, so they load.
	if r.TTL() == 0 {
		_ = r.Load(nil, clock, rand.Uint32())
	}
	return r
}

func (v *Volatile) save(key protocol.Key, r *algo.Record) {
	if v.records == nil {
		v.records = Backup{}
	}
	if r.Changed() {
		v.records[key] = r.Append(nil)
	}
}
