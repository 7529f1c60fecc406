package redisstore

import (
	"bufio"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

// A lua54Server stands in for Dragonfly. Its scripts run on Lua 5.4, and its data is in a real Redis.
type lua54Server struct {
	t       *testing.T
	backend *redis.Client

	mu       sync.Mutex
	toLua    io.Writer
	fromLua  *bufio.Reader
	sources  map[string]string // by hash
	compiled map[string]bool
}

// startLua54 returns the address of a new lua54Server.
func startLua54(t *testing.T) string {
	cmd := exec.CommandContext(t.Context(), testserver.Program(t, "LUA54", "lua5.4"), "testdata/lua54.lua")
	cmd.Stderr = os.Stderr
	toLua, err := cmd.StdinPipe()
	require.NoError(t, err)
	fromLua, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	s := &lua54Server{
		t: t, backend: connect(t, redis.Options{Addr: testserver.Redis(t).Addr, Protocol: 2}),
		toLua: toLua, fromLua: bufio.NewReader(fromLua), sources: map[string]string{}, compiled: map[string]bool{},
	}
	return standIn(t, s.answer)
}

func (s *lua54Server) answer(client *server.Peer, command []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch command[0] {
	case "SCRIPT": // LOAD
		client.WriteBulk(s.load(command[2]))
	case "EVAL":
		client.WriteRaw(s.run(s.load(command[1]), command[2:]))
	case "EVALSHA":
		client.WriteRaw(s.run(command[1], command[2:]))
	default:
		writeReply(client, ask(s.backend, command))
	}
}

func (s *lua54Server) load(source string) (hash string) {
	hash = redis.NewScript(source).Hash()
	s.sources[hash] = source
	return hash
}

// run returns a script's reply in RESP. The first of args is the number of keys.
func (s *lua54Server) run(hash string, args []string) string {
	source, known := s.sources[hash]
	if !known {
		return "-NOSCRIPT No matching script.\r\n"
	}
	if s.compiled[hash] {
		source = ""
	}
	s.compiled[hash] = true
	keys, _ := strconv.Atoi(args[0])
	message := strings.Join([]string{inLua(hash), inLua(args[1 : 1+keys]), inLua(args[1+keys:]), inLua(source)}, ",")
	for {
		_, _ = fmt.Fprintln(s.toLua, message) // If Lua has gone, the read fails too.
		line, err := s.fromLua.ReadString('\n')
		if err != nil {
			return "-ERR Lua has exited\r\n"
		}
		words := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		for i, word := range words[1:] {
			decoded, err := hex.DecodeString(word)
			assert.NoError(s.t, err)
			words[1+i] = string(decoded)
		}
		if words[0] == "reply" {
			return words[1]
		}
		message = inLua(ask(s.backend, words[1:]))
	}
}

// inLua returns a Lua expression of one line for value.
func inLua(value any) string {
	var elements []string
	switch value := value.(type) {
	case nil:
		return "false"
	case int64:
		return strconv.FormatInt(value, 10)
	case string:
		var escaped []byte
		for _, b := range []byte(value) {
			escaped = hex.AppendEncode(append(escaped, `\x`...), []byte{b})
		}
		return `"` + string(escaped) + `"`
	case []string:
		for _, element := range value {
			elements = append(elements, inLua(element))
		}
	case []any:
		for _, element := range value {
			elements = append(elements, inLua(element))
		}
	case error:
		return "error(" + inLua(value.Error()) + ")"
	}
	return "{" + strings.Join(elements, ",") + "}"
}

// Lua 5.4 tells integers from floats, and Dragonfly passes the difference on to its clients.
func TestNumbersInRepliesOnLua54(t *testing.T) {
	t.Parallel()
	addr := startLua54(t)

	t.Run("the time of a distant clock", func(t *testing.T) {
		now := time.Now().AddDate(1, 0, 0)
		req := take("alice", 1, protocol.Day)
		req.Limits[0].Algorithm = protocol.Calendar
		assert.True(t, do(t, openAt(t, addr, func() time.Time { return now }), req).Allowed)
	})

	t.Run("the end of an entry in the index", func(t *testing.T) {
		x := New(connect(t, redis.Options{Addr: addr})).Index()
		entries := []store.IndexEntry{{Name: "alice", End: time.UnixMilli(time.Now().Add(time.Hour).UnixMilli())}}
		require.NoError(t, x.Add(t.Context(), entries))
		listed, err := x.List(t.Context(), "", 10)
		require.NoError(t, err)
		assert.Equal(t, entries, listed)
	})
}

func TestSlow_ConformanceOnLua54(t *testing.T) {
	t.Parallel()
	addr := startLua54(t)
	open := func(t *testing.T, options ...Option) *Store {
		return New(connect(t, redis.Options{Addr: addr, ReadTimeout: time.Minute}), options...)
	}
	storetest.Run(t, storetest.Subject{
		Open:   func(t *testing.T) store.Store { return open(t) },
		OpenAt: openerFor(addr),
	})
	t.Run("index", func(t *testing.T) {
		storetest.RunIndex(t, func(t *testing.T) store.Index { return open(t, Prefix("rl:"+rand.Text())).Index() })
	})
	t.Run("bytes", func(t *testing.T) { writesWhatGoWould(t, addr, 10) })
}
