package redisstore

import (
	"embed"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

var (
	//go:embed lua
	lua embed.FS

	// Redis runs the whole script at each call, and defining a function is much of
	// that work. So what an admission does not need is defined only on demand.
	script = fillInConstants(join("pack", "start", "log", "shortcut", "advance") +
		strings.Replace(join("main"), "DEFINE_OTHER", join("record", "refund", "standing", "adjustments", "permits", "history", "other"), 1))

	scriptHash = redis.NewScript(script).Hash()
)

// Lua has no constants, and each variable that a function uses adds to the cost of defining it.
var (
	numbers = map[string]int64{
		"TAKE": int64(protocol.Take), "PEEK": int64(protocol.Peek), "CHARGE": int64(protocol.Charge), "BAN": int64(protocol.Ban),
		"UNBAN": int64(protocol.Unban), "RESET": int64(protocol.Reset), "PROBE": int64(protocol.Probe), "GRANT": int64(protocol.Grant),
		"RENEW": int64(protocol.Renew), "RELEASE": int64(protocol.Release), "REFUND": int64(opRefund),
		"REGRANT": int64(protocol.Regrant), "BOOST": int64(protocol.Boost), "PAUSE": int64(protocol.Pause),
		"CLAIM": int64(protocol.Claim), "UNCLAIM": int64(protocol.Unclaim), "CLAIM_LIFE": protocol.ClaimLife.Milliseconds(),

		"POST": int64(protocol.Post), "RESTORE": int64(protocol.Restore), "WAS_RESET": 0, "JUDGED": 1, "REVOKED": 2, "BOOSTED": 3, "RESTORED": 4, "STAMP_SIZE": algo.StampSize,
		"MIN_STAMP_LIFE": algo.MinStampLife.Milliseconds(), "MAX_STAMP_LIFE": algo.MaxStampLife.Milliseconds(),
		"SLIDING": int64(protocol.Sliding), "FIXED": int64(protocol.Fixed), "ALIGNED": int64(protocol.Aligned), "BUCKET": int64(protocol.Bucket),
		"CALENDAR": int64(protocol.Calendar), "IN_FLIGHT": int64(protocol.InFlight),

		"MAX_WINDOWS": protocol.MaxWindows, "MAX_COUNT": protocol.MaxCount, "MAX_PERMITS": protocol.MaxPermits, "MAX_UINT32": 1<<32 - 1,
		"NEVER": algo.Never, "LONGEST": algo.Longest, "LATEST": algo.Latest, "MAX_USED": algo.MaxUsed,
		"UNBOOSTED": algo.Unboosted, "MAX_BOOST": protocol.MaxFactor * algo.Unboosted, "MAX_BUCKET": protocol.MaxBucket,
		"CELLS": algo.Cells, "WHOLE": algo.Whole, "PROBE_LIFE": algo.ProbeLife, "MAX_CLOCK_GAP": maxClockGap,

		// The bytes A7 52, alone and with a version, as one number.
		"MAGIC": 0x52A7, "FORMAT_1": 0x0152A7, "FORMAT_2": 0x0252A7, "FORMAT_3": 0x0352A7,
		"HEADER_SIZE": 20, "OFFSET_AT": 14, "STANDING_SIZE": 32, "ADJUSTMENTS_SIZE": 15, "WINDOW_SIZE": 42, "PERMIT_SIZE": 12,
		"LEASE_SIZE": leaseSize, "PENALTY_SIZE": 13, "LIMIT_SIZE": limitSize, "PERIODS_SIZE": periodsSize,
		"STEP_SIZE": stepSize, "UNIFORM_AT": headerSize + 1, "HEAD_SIZE": algo.HeadSize,
	}
	layouts = map[string]string{
		"HEADER_FORMAT": "<I3I4I6I6I1", "STANDING_FORMAT": "<I4I6I6I6I1I6I3", "WINDOW_FORMAT": "<I1I5I7I6I6I7I6I2I2",
		"ADJUSTMENTS_FORMAT": "<I6I3I6", "PERMIT_FORMAT": "<I6I6", "STEP_FORMAT": "<I1I1I1I2I3I2I7I6",
		"LIMIT_FORMAT": "<I1I5I7I7", "PERIODS_FORMAT": "<I6I6I6I6", "ENDING_FORMAT": "<I6I2",

		// A header and a window. The offset and the standing are read as one number, and so are the algorithm and the size.
		"SIMPLE_FORMAT": "<I3I4I6I7I6I7I6I6I7I6I2I2",
	}
)

func fillInConstants(source string) string {
	return regexp.MustCompile(`\b[A-Z][A-Z0-9_]+\b`).ReplaceAllStringFunc(source, func(name string) string {
		if n, ok := numbers[name]; ok {
			return strconv.FormatInt(n, 10)
		}
		if layout, ok := layouts[name]; ok {
			return strconv.Quote(layout)
		}
		return name
	})
}

func join(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		part, err := lua.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(part)
	}
	return source.String()
}
