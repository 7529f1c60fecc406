package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
)

func start(t *testing.T) (*testserver.Process, *redis.Client) {
	server := testserver.Redis(t)
	return server, connect(t, redis.Options{Addr: server.Addr})
}

func take(account string, count int64, window time.Duration) protocol.Request {
	return protocol.Request{Op: protocol.Take, Key: faulttest.Key(account), Timeout: time.Minute, Cost: 1, Limits: []protocol.Limit{{Count: count, Window: window}}}
}

func do(t *testing.T, s store.Store, req protocol.Request) protocol.Result {
	t.Helper()
	res, err := s.Do(t.Context(), req)
	require.NoError(t, err)
	return res
}

func TestFormats(t *testing.T) {
	t.Parallel()
	server, client := start(t)
	formattest.Run(t, formattest.Storage{
		OpenAt: func(t *testing.T, now func() time.Time) store.Store { return openAt(t, server.Addr, now) },
		Put:    func(name string, data []byte) { require.NoError(t, client.Set(t.Context(), "rl:"+name, data, 0).Err()) },
		Get:    func(name string) []byte { return []byte(client.Get(t.Context(), "rl:"+name).Val()) },
	})
}

func TestKeySizes(t *testing.T) {
	server, client := start(t)
	now := time.Now()
	s := openAt(t, server.Addr, func() time.Time { return now })
	for _, c := range []struct {
		count, cost, hits, most int64
		window                  time.Duration
	}{
		{10, 1, 10, 250, time.Minute},
		{10, 1, 10, 250, protocol.MaxDuration},
		{100, 1, 100, 1100, 24 * time.Hour},
		{1_000_000, 1000, 1000, 4096, time.Hour},
		{protocol.MaxCount, protocol.MaxCount / 1000, 1000, 4096, protocol.MaxDuration},
	} {
		req := take(now.String(), c.count, c.window)
		req.Cost, req.Key.Rule = c.cost, strings.Repeat("r", 48)
		for range c.hits {
			now = now.Add(c.window / time.Duration(c.hits))
			require.True(t, do(t, s, req).Allowed)
		}
		size, err := client.MemoryUsage(t.Context(), "rl:"+req.Key.String()).Result()
		require.NoError(t, err)
		assert.LessOrEqual(t, size, c.most, "%+v", c)
	}
}

func TestEveryKeyExpiresWithItsContents(t *testing.T) {
	_, client := start(t)
	s := New(client, Prefix("app:"))
	expires := func(req protocol.Request, want time.Duration) {
		t.Helper()
		res := do(t, s, req)
		ttl := client.PTTL(t.Context(), "app:"+req.Key.String()).Val()
		elapsed := client.Time(t.Context()).Val().Sub(res.Now) + 5*time.Millisecond
		if assert.LessOrEqual(t, ttl, want); elapsed < want {
			assert.GreaterOrEqual(t, ttl, want-elapsed)
		}
	}
	expires(take("short", 1, 250*time.Millisecond), 250*time.Millisecond)
	expires(take("round", 1, 100_000*time.Second), 100_000*time.Second)

	req := take("alice", 2, time.Minute)
	expires(req, time.Minute)
	expires(req, time.Minute)
	assert.False(t, do(t, s, req).Allowed)
	assert.InDelta(t, 55, client.PTTL(t.Context(), "app:"+req.Key.String()).Val().Seconds(), 5, "after a refusal")

	req.Op, req.Duration = protocol.Ban, time.Hour
	expires(req, time.Hour)
	req.Duration = protocol.Forever
	do(t, s, req)
	assert.EqualValues(t, -1, client.PTTL(t.Context(), "app:"+req.Key.String()).Val())
	req.Op = protocol.Unban
	do(t, s, req)
	assert.InDelta(t, 55, client.PTTL(t.Context(), "app:"+req.Key.String()).Val().Seconds(), 5, "after an unban")
	req.Op = protocol.Reset
	do(t, s, req)
	assert.Zero(t, client.Exists(t.Context(), "app:"+req.Key.String()).Val())
}

// inOneBatch makes the requests share one batch, once the store knows whether they may share a call.
func inOneBatch(t *testing.T, s *Store, requests ...protocol.Request) (results []protocol.Result, errs []error) {
	if !s.unsharded.Load() && !s.oneKey.Load() {
		s.checkShards()
	}
	return sendTogether(t, s, requests...)
}

func sendTogether(t *testing.T, s *Store, requests ...protocol.Request) (results []protocol.Result, errs []error) {
	calls := make([]*batch.Call, len(requests))
	for i, req := range requests {
		calls[i] = &batch.Call{Request: req, Name: "rl:" + req.Key.String()}
	}
	carrier := batch.Queue{Size: 1, Width: 1, MaxWidth: 1, Send: func(ctx context.Context, f *batch.Batch) {
		own := f.Calls
		f.Calls = slices.Clone(calls)
		s.send(ctx, f)
		f.Calls = own
	}}
	_, err := carrier.Do(t.Context(), "", "", &requests[0])
	require.NoError(t, err)
	for _, c := range calls {
		results, errs = append(results, c.Result), append(errs, c.Err)
	}
	return results, errs
}

func TestABadRecordFailsNoNeighbour(t *testing.T) {
	_, client := start(t)
	ctx := t.Context()
	require.NoError(t, client.LPush(ctx, "rl:"+faulttest.Name("list"), "x").Err())
	require.NoError(t, client.Set(ctx, "rl:"+faulttest.Name("garbage"), "x", 0).Err())
	require.NoError(t, client.Set(ctx, "rl:"+faulttest.Name("newer"), "\xa7R\x09", 0).Err())
	var requests []protocol.Request
	for _, account := range []string{"good", "list", "garbage", "newer"} {
		requests = append(requests, take(account, 1, time.Hour))
	}
	for _, first := range []bool{true, false} {
		results, errs := inOneBatch(t, New(client), requests...)
		assert.Equal(t, []error{nil, nil, nil, store.ErrNewerFormat}, errs)
		for i, res := range results[:3] {
			assert.Equal(t, first, res.Allowed)
			assert.Equal(t, first && i > 0, res.Repaired)
		}
	}
}

// Requests in a batch, on or off the short cut, get what they would have one by one.
func TestABatchAnswersAsSingleCallsDo(t *testing.T) {
	server, _ := start(t)
	now, rng := time.Now(), rand.New(rand.NewPCG(5, 5))
	s := openAt(t, server.Addr, func() time.Time { return now }).(timed)
	for range 150 {
		now = now.Add(time.Duration(rng.IntN(150)) * time.Millisecond)
		var requests []protocol.Request
		var want []protocol.Result
		for range 1 + rng.IntN(20) {
			account := rng.IntN(6)
			req := take(strconv.Itoa(account), []int64{10, 40, 300}[account%3], time.Second)
			req.Cost += int64(account / 3 * rng.IntN(9))
			requests = append(requests, req)
			req.Key.Rule = "single"
			want = append(want, do(t, s, req))
		}
		got, errs := inOneBatch(t, s.Store.(*Store), requests...)
		for i := range got {
			require.NoError(t, errs[i])
			got[i].Receipt.Record = want[i].Receipt.Record
		}
		require.Equal(t, want, got)
	}
}

func TestFlushedScriptCache(t *testing.T) {
	_, client := start(t)
	for i, s := range []*Store{New(client), New(client, OneKeyPerCall())} {
		require.NoError(t, client.ScriptFlush(t.Context()).Err())
		results, errs := inOneBatch(t, s, take("a", 9, time.Hour), take("b", 9, time.Hour))
		assert.Equal(t, []error{nil, nil}, errs)
		assert.EqualValues(t, i+1, results[1].Usage[0].Used)
	}
}

// The ACL that docs/stores.md gives.
func TestLeastPrivilege(t *testing.T) {
	server, admin := start(t)
	require.NoError(t, admin.ACLSetUser(t.Context(), "limiter", strings.Fields("on >secret ~rl:* +evalsha +eval +time +mget +set +del")...).Err())
	s, req := New(connect(t, redis.Options{Addr: server.Addr, Username: "limiter", Password: "secret"})), take("a", 1, time.Hour)
	req.Duration = protocol.Forever
	for req.Op = protocol.Take; req.Op <= protocol.Probe; req.Op++ {
		do(t, s, req)
	}
}

// One instance is in a bubble, where it is the year 2000.
func TestInstanceClocksPlayNoPart(t *testing.T) {
	server, client := start(t)
	passes := faulttest.New(t, New(client)).Passes("alice", 2, false)
	synctest.Test(t, func(t *testing.T) {
		passes += faulttest.New(t, New(connect(t, redis.Options{Addr: server.Addr}))).Passes("alice", 2, false)
	})
	assert.Equal(t, 3, passes+faulttest.New(t, New(client)).Passes("alice", 2, false))
}

func TestBadWiring(t *testing.T) {
	assert.PanicsWithValue(t, "redisstore: the client is nil", func() { New(nil) })
	assert.PanicsWithValue(t, "redisstore: the client is nil", func() { New((*redis.Client)(nil)) })
	assert.Panics(t, func() { Prefix("{app}:") })
}

// Applications can test their limits on miniredis, in fake time.
func TestMiniredisUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := miniredis.NewMiniRedis()
		m.ClockTTL(true)
		defer m.Close()
		// go-redis would look up the default address, and the resolver can serve only one bubble.
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() }})
		defer func() { assert.NoError(t, client.Close()) }()
		a := faulttest.New(t, New(client))
		for range 2 {
			assert.Equal(t, 3, a.Passes("alice", 5, false))
			time.Sleep(time.Hour)
		}
	})
}

// Batches whose keys all differ take the short cut, up to the first request that does not fit.
func TestUniformBatchesAnswerAsSingleCallsDo(t *testing.T) {
	server, _ := start(t)
	now, rng := time.Now(), rand.New(rand.NewPCG(6, 6))
	s := openAt(t, server.Addr, func() time.Time { return now }).(timed)
	request := func(rule string, account, members int) protocol.Request {
		all := protocol.Request{Op: protocol.TakeAll, Timeout: time.Minute}
		for i := range max(members, 1) {
			member := take(fmt.Sprint(account, "/", i), int64(20-4*i), time.Duration(1+i)*time.Second)
			member.Key.Rule, member.Cost = rule, int64(1+i%2)
			all.Members = append(all.Members, member)
		}
		if all.Key = all.Members[0].Key; members == 0 {
			return all.Members[0]
		}
		return all
	}
	for range 300 {
		now = now.Add(time.Duration(rng.IntN(150)) * time.Millisecond)
		members, accounts := rng.IntN(4), rng.Perm(8)[:1+rng.IntN(8)]
		if rng.IntN(4) == 0 { // Equal groups share their steps.
			accounts = append(accounts, accounts[0], accounts[0])
		}
		var requests []protocol.Request
		for _, account := range accounts {
			requests = append(requests, request("batched", account, members))
		}
		require.NoError(t, s.set(t.Context()))
		got, errs := inOneBatch(t, s.Store.(*Store), requests...)
		for i, account := range accounts {
			want := do(t, s, request("single", account, members))
			require.NoError(t, errs[i])
			got[i].Receipt.Record = want.Receipt.Record
			for j := range got[i].Members {
				got[i].Members[j].Receipt.Record = want.Members[j].Receipt.Record
			}
			require.Equal(t, want, got[i])
		}
	}
}
