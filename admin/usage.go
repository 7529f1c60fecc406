package admin

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/ledger"
	"github.com/ratelimit/ratelimit/store"
)

const (
	monthLayout = "2006-01"

	// longestWrite is how long a client may take over each few kilobytes of an export. It takes the place of the server's WriteTimeout.
	longestWrite = time.Minute

	// brokenEnd opens a quote that never closes, so a CSV reader fails even if a proxy hides that the response was aborted.
	brokenEnd = "\n\"ERROR: this export is incomplete, because the ledger failed\n"
)

// usage streams the ledger as CSV, for as long as the ledger and the client keep up.
func (h *handler) usage(w http.ResponseWriter, r request) error {
	query := r.URL.Query()
	if query.Get("format") != "csv" {
		return badRequest(`"format" must be "csv".`)
	}
	l, err := h.ledger()
	if err != nil {
		return err
	}
	rows, name := ledger.Running(r.Context(), l, time.Now()), "running"
	if query.Has("month") {
		month, err := time.Parse(monthLayout, query.Get("month"))
		if err != nil {
			return badRequest(`"month" must be a year and a month, such as 2027-01.`)
		}
		rows, name = ledger.Month(r.Context(), l, month.Year(), month.Month()), month.Format(monthLayout)
	}

	file := &download{w: w, name: "usage-" + name + ".csv"}
	if err = ledger.WriteCSV(file, rows); err == nil {
		return nil
	}
	if !file.started {
		return ledgerFailure(err)
	}
	h.logger().WarnContext(r.Context(), "ratelimit: admin: an export of usage was cut short", "user", r.user, "error", err)
	file.abort()
	return nil
}

// A download sends its headers with its first bytes, so that an error before those can still have a status.
type download struct {
	w       http.ResponseWriter
	name    string
	started bool
}

func (d *download) Write(p []byte) (int, error) {
	if !d.started {
		d.started = true
		d.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
		d.w.Header().Set("Content-Disposition", `attachment; filename="`+d.name+`"`)
	}
	_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(longestWrite)) // Not every writer has one.
	return d.w.Write(p)
}

// abort breaks the connection. The deadline does so even if a middleware recovers from the panic.
func (d *download) abort() {
	controller := http.NewResponseController(d.w)
	_, _ = io.WriteString(d.w, brokenEnd)
	_ = controller.Flush()
	_ = controller.SetWriteDeadline(time.Unix(1, 0))
	panic(http.ErrAbortHandler)
}

// ledger returns the limiter's ledger, with a bound on each read.
func (h *handler) ledger() (store.Ledger, error) {
	if h.limiter.Ledger() == nil {
		return nil, failf(http.StatusNotImplemented, "Usage is not recorded, because no ledger is set up (ratelimit.Config.Ledger).")
	}
	return timedLedger{h.limiter.Ledger()}, nil
}

type timedLedger struct{ store.Ledger }

func (l timedLedger) List(ctx context.Context, list, from string, limit int) ([]protocol.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return l.Ledger.List(ctx, list, from, limit)
}

func ledgerFailure(err error) error {
	return &failure{status: http.StatusServiceUnavailable, Message: "The ledger cannot be read.", Detail: err.Error()}
}
