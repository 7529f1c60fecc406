package protocol

import (
	"context"
	"time"
)

// A Ledger is sorted lists of rows, which only this module implements. Any call may be repeated.
type Ledger interface {
	// Put adds rows, no two of which have the same list and name. A row that is there already keeps the greater of its two values.
	Put(ctx context.Context, rows []Row) error

	// List returns the first rows of a list whose names are not less than from, in the order of their bytes. It
	// returns at most limit of them, which is at least 2, and none only at the end. It may include some that have expired.
	List(ctx context.Context, list, from string, limit int) ([]Row, error)

	// Trim removes some or all of the rows that have expired.
	Trim(ctx context.Context, now time.Time) error
}

// An Archive is a [Ledger] that may outlast the store, and then also keeps what lasts of its records.
type Archive interface {
	Ledger

	// Outlasts reports whether the ledger is kept apart from the named node.
	Outlasts(node string) bool

	// Get returns those of the named rows that there are.
	Get(ctx context.Context, list string, names []string) ([]Row, error)
}

// MaxRowName is the most bytes in a row's name.
const MaxRowName = 700

// A Row is one entry of a [Ledger]. Package ledgerrow says what is in it.
type Row struct {
	List    string // up to 32 bytes of printable ASCII
	Name    string // any bytes but NUL
	Value   string // any bytes
	Expires time.Time
}
