package algo

import (
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/store"
)

// Check returns an error for an operation, an algorithm or a zone that this process does not know.
func Check(req *store.Request) error {
	if req.Op < store.Take || req.Op > store.Unclaim {
		return fmt.Errorf("operation %d: %w", req.Op, errors.ErrUnsupported)
	}
	for i := range req.Limits {
		switch l := &req.Limits[i]; {
		case l.Algorithm > store.InFlight:
			return fmt.Errorf("algorithm %d: %w", l.Algorithm, errors.ErrUnsupported)
		case l.Algorithm == store.Calendar:
			if err := calendar.Check(l); err != nil {
				return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
			}
		}
	}
	switch {
	case req.Op == store.TakeAll:
		return checkMembers(req.Members)
	case (req.Op == store.Renew || req.Op == store.Release) && (len(req.Limits) != 1 || req.Limits[0].Algorithm != store.InFlight):
		return fmt.Errorf("operation %d without one limit in flight: %w", req.Op, errors.ErrUnsupported)
	case (req.Op == store.Boost || req.Op == store.Pause) && (req.Duration < 0 || req.Duration > store.MaxDuration):
		return fmt.Errorf("operation %d for %v: %w", req.Op, req.Duration, errors.ErrUnsupported)
	case req.Op == store.Boost && req.Duration > 0 && (req.Factor > store.MaxFactor || Thousandths(req.Factor) <= Unboosted):
		return fmt.Errorf("a boost by %v: %w", req.Factor, errors.ErrUnsupported)
	}
	return nil
}

func checkMembers(members []store.Request) error {
	if len(members) == 0 || len(members) > store.MaxMembers {
		return fmt.Errorf("a TakeAll of %d members: %w", len(members), errors.ErrUnsupported)
	}
	for i := range members {
		if members[i].Op != store.Take {
			return fmt.Errorf("operation %d in a TakeAll: %w", members[i].Op, errors.ErrUnsupported)
		}
		if err := Check(&members[i]); err != nil {
			return err
		}
	}
	return nil
}
