package algo

import (
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Check returns an error for an operation, an algorithm or a zone that this process does not know.
func Check(req *protocol.Request) error {
	if req.Op < protocol.Take || req.Op > protocol.Unclaim {
		return fmt.Errorf("operation %d: %w", req.Op, errors.ErrUnsupported)
	}
	for i := range req.Limits {
		switch l := &req.Limits[i]; {
		case l.Algorithm > protocol.InFlight:
			return fmt.Errorf("algorithm %d: %w", l.Algorithm, errors.ErrUnsupported)
		case l.Algorithm == protocol.Calendar:
			if err := calendar.Check(l); err != nil {
				return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
			}
		}
	}
	switch {
	case req.Op == protocol.TakeAll:
		return checkMembers(req.Members)
	case (req.Op == protocol.Renew || req.Op == protocol.Release) && (len(req.Limits) != 1 || req.Limits[0].Algorithm != protocol.InFlight):
		return fmt.Errorf("operation %d without one limit in flight: %w", req.Op, errors.ErrUnsupported)
	case (req.Op == protocol.Boost || req.Op == protocol.Pause) && (req.Duration < 0 || req.Duration > protocol.MaxDuration):
		return fmt.Errorf("operation %d for %v: %w", req.Op, req.Duration, errors.ErrUnsupported)
	case req.Op == protocol.Boost && req.Duration > 0 && (req.Factor > protocol.MaxFactor || Thousandths(req.Factor) <= Unboosted):
		return fmt.Errorf("a boost by %v: %w", req.Factor, errors.ErrUnsupported)
	}
	return nil
}

func checkMembers(members []protocol.Request) error {
	if len(members) == 0 || len(members) > protocol.MaxMembers {
		return fmt.Errorf("a TakeAll of %d members: %w", len(members), errors.ErrUnsupported)
	}
	for i := range members {
		if members[i].Op != protocol.Take {
			return fmt.Errorf("operation %d in a TakeAll: %w", members[i].Op, errors.ErrUnsupported)
		}
		if err := Check(&members[i]); err != nil {
			return err
		}
	}
	return nil
}
