// Package ledgerrow is the stored format of the ledger's rows, which docs/format.md lays out.
//
// A ledger keeps the greater of two values for one name. So each value starts with figures that only
// grow as its record changes, and rows can be written in any order, by any number of instances.
package ledgerrow

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	version1 = 1

	// DefaultMonths is for how long a period is kept.
	DefaultMonths = 13

	// Records is the list that has what lasts of each record.
	Records = "records"

	// These keep a name within [protocol.MaxRowName].
	maxKey, maxRule = 400, 240
)

func unreadable(row protocol.Row) error {
	return fmt.Errorf("the ledger's row %.100q is damaged, or a later release has written it", row.Name)
}

// List returns the name of the list for the periods that begin in a month. Those of addresses have their own, as they are not kept as long.
func List(year int, month time.Month, ofAddresses bool) string {
	name := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).Format("2006-01")
	if ofAddresses {
		return name + "-ip"
	}
	return name
}

// IsAddress reports whether the text of a key is that of an address.
func IsAddress(key string) bool { return strings.HasPrefix(key, "ip:") }

// A Period is one row of usage.
type Period struct {
	Key, Rule  string
	Start, End time.Time

	Tier                    string
	Used, Included, Granted int64
	Soft                    bool

	// Order has the figures that tell the later of two rows, the most significant first.
	Order [5]int64

	// Amender is empty in a period's own row. Unless it is [Unplanned], it makes
	// the row a correction to Used, by one instance, that the store could not take.
	Amender string
}

// Unplanned marks a row from an instance that may not know the caller's plan, as after an operator's change or a
// loss. If it is later than the period's own row, it has the figures, but the tier and the included units stay.
const Unplanned = "-"

// Merge takes in a row that follows p in its list, and is about the same period.
func (p *Period) Merge(next *Period) {
	switch {
	case next.Amender != Unplanned:
		p.Used += next.Used
	case slices.Compare(next.Order[:], p.Order[:]) > 0:
		p.Used, p.Granted = next.Used, next.Granted
	}
}

// figures is how a value starts. A tier follows it.
type figures struct {
	Version                 uint8
	Order                   [5]int64
	Used, Included, Granted int64
	StartOffset, EndOffset  int32 // of the period's zone, in seconds
	Soft                    bool
}

// escape keeps the bytes out of a name that end its parts.
var escape = strings.NewReplacer("%", "%25", "\t", "%09", "\x00", "%00")

// part returns text as part of a name. Of a longer one than most, it has the start and a hash.
func part(text string, most int) string {
	escaped := escape.Replace(text)
	if len(escaped) > most {
		escaped = fmt.Sprintf("%s...%.16x", escape.Replace(strings.ToValidUTF8(text[:most/4], "")), sha256.Sum256([]byte(text)))
	}
	return escaped + "\t"
}

// Prefix returns how the names of a key's rows start.
func Prefix(key string) string { return part(key, maxKey) }

// Row encodes p, which is kept for so many months after the one that it begins in.
func (p *Period) Row(months int) protocol.Row {
	_, startOffset := p.Start.Zone()
	_, endOffset := p.End.Zone()
	f := figures{version1, p.Order, p.Used, p.Included, p.Granted, int32(startOffset), int32(endOffset), p.Soft}
	if IsAddress(p.Key) {
		months = min(months, 2)
	}
	return protocol.Row{
		List:    List(p.Start.Year(), p.Start.Month(), IsAddress(p.Key)),
		Name:    Prefix(p.Key) + part(p.Rule, maxRule) + fmt.Sprintf("%013d\t%013d\t", p.Start.UnixMilli(), p.End.UnixMilli()) + p.Amender,
		Value:   string(f.append(make([]byte, 0, figuresSize+len(p.Tier)))) + p.Tier,
		Expires: time.Date(p.Start.Year(), p.Start.Month()+time.Month(months)+1, 2, 0, 0, 0, 0, time.UTC),
	}
}

const figuresSize = 1 + 8*8 + 2*4 + 1

// Integers are big-endian, so that values compare as their figures do.
func (f *figures) append(b []byte) []byte {
	b = append(b, f.Version)
	for _, n := range append(f.Order[:], f.Used, f.Included, f.Granted) {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, uint32(f.StartOffset)), uint32(f.EndOffset))
	if f.Soft {
		return append(b, 1)
	}
	return append(b, 0)
}

// ParsePeriod decodes a row of usage.
func ParsePeriod(row protocol.Row) (p Period, _ error) {
	var f figures
	parts := strings.Split(row.Name, "\t")
	_, err := binary.Decode([]byte(row.Value), binary.BigEndian, &f)
	if err != nil || f.Version != version1 || len(parts) != 5 {
		return p, unreadable(row)
	}
	key, keyErr := url.PathUnescape(parts[0])
	rule, ruleErr := url.PathUnescape(parts[1])
	start, startErr := strconv.ParseInt(parts[2], 10, 64)
	end, endErr := strconv.ParseInt(parts[3], 10, 64)
	if errors.Join(keyErr, ruleErr, startErr, endErr) != nil {
		return p, unreadable(row)
	}
	return Period{
		Key: key, Rule: rule, Start: at(start, f.StartOffset), End: at(end, f.EndOffset), Tier: row.Value[figuresSize:],
		Used: f.Used, Included: f.Included, Granted: f.Granted, Soft: f.Soft, Order: f.Order, Amender: parts[4],
	}, nil
}

func at(milliseconds int64, offset int32) time.Time {
	if offset == 0 {
		return time.UnixMilli(milliseconds).UTC()
	}
	return time.UnixMilli(milliseconds).In(time.FixedZone("", int(offset)))
}

// A Record is a row with what lasts of a record.
type Record struct {
	Key   protocol.Key
	Order [3]int64 // tells the later of two rows; the first is when the record was written
	Data  []byte   // in the format of a store's records
}

// Row encodes r.
func (r *Record) Row(expires time.Time) protocol.Row {
	b := []byte{version1}
	for _, n := range r.Order {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	for _, field := range [...]string{r.Key.Rule, r.Key.Route, r.Key.Kind, r.Key.ID} {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(field))), field...)
	}
	return protocol.Row{List: Records, Name: r.Key.String(), Value: string(append(b, r.Data...)), Expires: expires}
}

// ParseRecord decodes a row of the list [Records].
func ParseRecord(row protocol.Row) (r Record, _ error) {
	b := []byte(row.Value)
	if len(b) < 1+8*len(r.Order) || b[0] != version1 {
		return r, unreadable(row)
	}
	b = b[1:]
	for i := range r.Order {
		r.Order[i], b = int64(binary.BigEndian.Uint64(b)), b[8:]
	}
	for _, field := range [...]*string{&r.Key.Rule, &r.Key.Route, &r.Key.Kind, &r.Key.ID} {
		if len(b) < 4 || uint64(len(b)-4) < uint64(binary.BigEndian.Uint32(b)) {
			return r, unreadable(row)
		}
		end := 4 + int(binary.BigEndian.Uint32(b))
		*field, b = string(b[4:end]), b[end:]
	}
	r.Data = b
	return r, nil
}

// Scan returns the rows of a list whose names have a prefix, or some of them and then an error.
func Scan(ctx context.Context, l protocol.Ledger, list, prefix string) iter.Seq2[protocol.Row, error] {
	return func(yield func(protocol.Row, error) bool) {
		if l == nil {
			yield(protocol.Row{}, errors.New("there is no ledger; set Config.Ledger"))
			return
		}
		// Pages start small, since one key has few rows.
		for from, limit := prefix, 64; ; limit = min(4*limit, 4096) {
			page, err := l.List(ctx, list, from, limit)
			if err != nil {
				yield(protocol.Row{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, row := range page {
				if !strings.HasPrefix(row.Name, prefix) || !yield(row, nil) {
					return
				}
			}
			from = page[len(page)-1].Name + "\x01" // the least name that comes after it
		}
	}
}
