package reserve

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/call/calltest"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func TestTheLastShareIsLeftToOthers(t *testing.T) {
	bucket := func(burst int64) protocol.Limit {
		return protocol.Limit{Algorithm: protocol.Bucket, Count: 1, Window: time.Hour, Burst: burst}
	}
	for limit, want := range map[protocol.Limit][2]int{calltest.PerHour(10): {8, 2}, calltest.PerHour(6): {4, 2}, bucket(10): {8, 2}, bucket(1): {0, 1}} {
		l := &Layer{Next: calltest.New()}
		var admitted [2]int
		for i, reserve := range []uint16{2000, 0} {
			for range 12 {
				m := calltest.Member("alice", 1, limit)
				m.Reserve = reserve
				if !calltest.Do(l, protocol.Take, m).Refused() {
					admitted[i]++
				}
				assert.Equal(t, m.Refused() && reserve > 0, m.Reason == call.Reserved)
				assert.Equal(t, []protocol.Limit{limit}, m.Policy.Limits)
			}
		}
		assert.Equal(t, want, admitted, limit)
	}
}

func TestACostAboveTheWholeLimitIsNotBlamedOnTheReserve(t *testing.T) {
	for cost, want := range map[int64]call.Reason{9: call.Reserved, 11: call.TooCostly} {
		m := calltest.Member("alice", cost, calltest.PerHour(10))
		m.Reserve = 2000
		assert.Equal(t, want, calltest.Do(&Layer{Next: calltest.New()}, protocol.Take, m).Reason)
	}
}
