package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

const (
	defaultPageSize = 50
	maxPageSize     = store.MaxIndexBatch

	// longestScan is how long a listing reads on for a full page, past names that do not match or are stale.
	longestScan = 2 * time.Second
	// longestListing also ends a call that is under way by then.
	longestListing = longestScan + time.Second
)

type banPage struct {
	Bans  []ban  `json:"bans"`
	Next  string `json:"next,omitempty"`  // the next page's "after"
	Total *int   `json:"total,omitempty"` // names in the index, some of which may be stale

	Callers *callerCount `json:"callers,omitempty"` // beside the total, for a listing by caller
}

type ban struct {
	quota
	Until int64 `json:"until"` // the record's end, or the index's if the record could not be read
}

// bans lists who is banned or demoted, in the order of their keys.
func (h *handler) bans(ctx context.Context, r request) (any, error) {
	if h.indexer == nil {
		return nil, failf(http.StatusNotImplemented, "Bans cannot be listed, because no index is set up (admin.Config.Index). "+
			"Memcached cannot keep one. You can still look up a caller, and lift their ban.")
	}
	query := r.URL.Query()
	after, err := base64.RawURLEncoding.DecodeString(query.Get("after"))
	if err != nil || len(after) > store.MaxIndexName {
		return nil, badRequest(`"after" must be the "next" of an earlier page.`)
	}
	size := defaultPageSize
	if query.Has("limit") {
		if size, err = strconv.Atoi(query.Get("limit")); err != nil || size < 1 || size > maxPageSize {
			return nil, badRequest(`"limit" must be a whole number from 1 to %d.`, maxPageSize)
		}
	}

	if by := query.Get("by"); by != "" && by != "caller" {
		return nil, badRequest(`"by" must be "caller", or left out.`)
	}

	ctx, cancel := context.WithTimeout(ctx, longestListing)
	defer cancel()
	s := scan{
		index: h.indexer.index, rules: rulesOf(h.limiter), text: strings.TrimSpace(query.Get("q")),
		after: string(after), deadline: time.Now().Add(longestScan), byCaller: query.Get("by") == "caller",
	}
	h.indexer.addFromLedger(ctx)
	h.indexer.catchUp(ctx)
	page, err := h.readPage(ctx, &s, size)
	if err == nil && s.text == "" {
		h.indexer.catchUp(ctx) // with the stale names that the page has met
		page.Total = new(int)
		if *page.Total, err = h.indexer.index.Trim(ctx, h.indexer.keep); err != nil && ctx.Err() != nil {
			page.Total, err = nil, nil // The page is of use without it.
		}
	}
	if err == nil && page.Total != nil && s.byCaller {
		page.Callers = countCallers(ctx, s.index, s.rules)
	}
	if err != nil {
		return nil, &failure{status: http.StatusServiceUnavailable, Message: "The list of bans cannot be read, because its store did not answer.", Detail: err.Error()}
	}
	return page, nil
}

// maxCounted is how many names a count of callers reads, which the page asks for every few seconds.
const maxCounted = 20 * store.MaxIndexBatch

type callerCount struct {
	Count int  `json:"count"`
	More  bool `json:"more,omitempty"` // the count has stopped before the end of the index
}

func countCallers(ctx context.Context, index store.Index, rules ruleSet) *callerCount {
	c, after, lastKey, now := &callerCount{More: true}, "", "", time.Now()
	for read := 0; c.More && read < maxCounted; read += store.MaxIndexBatch {
		entries, err := index.List(ctx, after, store.MaxIndexBatch)
		if err != nil {
			break
		}
		for _, entry := range entries {
			if key, rule, _ := splitName(entry.Name); key != lastKey && rules[rule] != nil && entry.End.After(now) {
				c.Count, lastKey = c.Count+1, key
			}
			after = entry.Name
		}
		c.More = len(entries) == store.MaxIndexBatch
	}
	return c
}

// readPage checks each name against its record, and has those without a penalty removed.
func (h *handler) readPage(ctx context.Context, s *scan, size int) (banPage, error) {
	page := banPage{Bans: []ban{}}
	start, survey := s.after, sync.OnceValue(func() *fleet { return h.survey(ctx) })
	rows, lastRow := 0, ""
	for (rows < size || s.mayContinue(lastRow)) && s.canGoOn() {
		records, ends, err := s.next(ctx, size-rows, lastRow)
		if err != nil && ctx.Err() != nil && s.after != start {
			break // Time is up, and the next page goes on from here.
		}
		if err != nil {
			return page, err
		}
		for i, q := range s.rules.peek(ctx, records) {
			if q.surelyClear() {
				h.indexer.remove(q.record)
				continue
			}
			if q.penaltyEnd() == 0 && !ends[i].After(time.Now()) {
				continue
			}
			q.UsedUp = q.BannedUntil != 0 && survey().isUsedUp(&q)
			page.Bans = append(page.Bans, ban{q, cmp.Or(q.penaltyEnd(), unix(ends[i]))})
			if name, _ := q.record.name(); s.rowOf(name) != lastRow {
				rows, lastRow = rows+1, s.rowOf(name)
			}
		}
	}
	if !s.atEnd() {
		page.Next = base64.RawURLEncoding.EncodeToString([]byte(s.after))
	}
	return page, nil
}

// A scan reads through the index.
type scan struct {
	index    store.Index
	rules    ruleSet
	text     string // that a key has to mention
	byCaller bool   // a page's size counts callers, and not penalties
	deadline time.Time

	after    string             // the last name that was looked at
	ahead    []store.IndexEntry // read, and not yet looked at
	readLast bool               // nothing follows those
}

func (s *scan) atEnd() bool   { return s.readLast && len(s.ahead) == 0 }
func (s *scan) canGoOn() bool { return !s.atEnd() && time.Now().Before(s.deadline) }

// rowOf returns what a page's size counts: the name itself, or its caller, whose names are adjacent.
func (s *scan) rowOf(name string) string {
	if s.byCaller {
		name, _, _ = splitName(name)
	}
	return name
}

// mayContinue reports whether the next name may belong to row.
func (s *scan) mayContinue(row string) bool {
	return s.byCaller && (len(s.ahead) == 0 || s.rowOf(s.ahead[0].Name) == row)
}

// next returns the matching records of the rest of lastRow and of up to n more rows,
// with their ends. It may return none before the end.
func (s *scan) next(ctx context.Context, n int, lastRow string) (records []record, ends []time.Time, err error) {
	if len(s.ahead) == 0 {
		if s.ahead, err = s.index.List(ctx, s.after, store.MaxIndexBatch); err != nil {
			return nil, nil, err
		}
		s.readLast = len(s.ahead) < store.MaxIndexBatch
	}
	for len(s.ahead) > 0 && (n > 0 || s.mayContinue(lastRow)) {
		entry := s.ahead[0]
		s.after, s.ahead = entry.Name, s.ahead[1:]
		if !mentions(entry.Name, s.text) {
			continue
		}
		if r, ok := s.rules.parse(entry.Name); ok {
			records, ends = append(records, r), append(ends, entry.End)
			if row := s.rowOf(entry.Name); row != lastRow {
				n, lastRow = n-1, row
			}
		}
	}
	return records, ends, nil
}
