package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/store"
)

const maxID = 128

// errNotRepeated ends a retry that could do harm if the earlier try was made.
var errNotRepeated = errors.New("an earlier request with this id was not confirmed")

// An edit is what a change does to each of its records.
type edit struct {
	action string
	do     func(record) error

	// redo takes the place of do after a try with the same id that may or may not
	// have been made. It is nil if do can be repeated without harm.
	redo func(record) error
}

// once makes the edit to r, unless a request with the same id has made it on any instance. It then reports a repeat.
func (h *handler) once(ctx context.Context, id string, e edit, r record) (isRepeat bool, err error) {
	if id == "" {
		return false, e.do(r)
	}
	name, _ := r.name()
	try := h.limiter.Board().Try(fmt.Sprintf("%s %q %s", e.action, id, name))
	progress, err := try.Begin(ctx)
	switch {
	case progress == board.Made:
		return true, nil
	case e.redo == nil:
		err = e.do(r)
	case err != nil:
		err = fault.NotApplied(err)
	case progress == board.Begun:
		err = e.redo(r)
	default:
		err = e.do(r)
	}
	if err == nil {
		try.Finish(ctx)
	} else if errors.Is(err, store.ErrNotApplied) {
		try.Withdraw(ctx)
	}
	return false, err
}
