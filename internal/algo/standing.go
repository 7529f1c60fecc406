package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// Whole is a share of 1, since shares are kept in millionths.
	Whole      = 1_000_000
	maxStrikes = 1<<32 - 1
)

// A standing is a key's strikes and penalties. Whatever has ended is zero.
type standing struct {
	// The streak goes on if a limit refuses in [nextStrike, streakEnd).
	strikes, nextStrike, streakEnd int64

	banEnd             int64
	block              bool
	demotionEnd, share int64
}

func (s *standing) ends() int64 { return max(s.streakEnd, s.banEnd, s.demotionEnd) }

func (s *standing) expire(now int64) {
	if s.streakEnd <= now {
		s.strikes, s.nextStrike, s.streakEnd = 0, 0, 0
	}
	if s.banEnd <= now {
		s.banEnd, s.block = 0, false
	}
	if s.demotionEnd <= now {
		s.demotionEnd, s.share = 0, 0
	}
}

// scale returns what a demotion leaves of count, rounded up.
func (s *standing) scale(count int64) int64 {
	if s.demotionEnd == 0 {
		return count
	}
	return count/Whole*s.share + ceilDiv(count%Whole*s.share, Whole)
}

// strike counts the period that now is in, and reports whether that imposed a penalty.
func (s *standing) strike(now, period int64, penalties []protocol.Penalty) bool {
	s.nextStrike = s.streakEnd
	if s.strikes == 0 {
		s.nextStrike = now + period
	}
	s.streakEnd = min(s.nextStrike+period, Never)
	s.strikes = min(s.strikes+1, maxStrikes)

	for _, p := range slices.Backward(penalties) {
		if int64(p.Strikes) > s.strikes {
			continue
		}
		if p.Share == 0 {
			return s.ban(after(now, p.Duration), p.Strikes == 1)
		}
		return s.demote(after(now, p.Duration), Millionths(p.Share))
	}
	return false
}

// ban reports whether the ban is new or longer. The grid of periods waits for its end.
func (s *standing) ban(end int64, block bool) bool {
	if end <= s.banEnd {
		return false
	}
	s.banEnd, s.block = end, block
	if s.strikes > 0 && end > s.nextStrike {
		s.streakEnd = min(s.streakEnd+end-s.nextStrike, Never)
		s.nextStrike = end
	}
	return true
}

// demote reports whether the demotion is new, longer or stricter. Overlapping
// demotions keep the later end and the smaller share.
func (s *standing) demote(end, share int64) bool {
	if s.demotionEnd > 0 {
		end, share = max(end, s.demotionEnd), min(share, s.share)
	}
	changed := end != s.demotionEnd || share != s.share
	s.demotionEnd, s.share = end, share
	return changed
}

// Millionths converts a share. It rounds down, so that two thirds of 9 is 6,
// but never to zero, which would be a ban.
func Millionths(share float64) int64 {
	if share == 0 {
		return 0
	}
	return max(int64(share*Whole+1e-6), 1)
}

// Share is the inverse of [Millionths].
func Share(millionths int64) float64 { return float64(millionths) / Whole }
