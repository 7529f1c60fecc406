package redisstore

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// standIn starts a server that gives each command to answer, with its name in capitals, and returns its address.
func standIn(t *testing.T, answer func(client *server.Peer, command []string)) string {
	s, err := server.NewServer("127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(s.Close)
	s.SetPreHook(func(client *server.Peer, name string, args ...string) bool {
		name = strings.ToUpper(name)
		if name == "HELLO" || name == "CLIENT" {
			return false // The server then refuses them, and the client speaks RESP2.
		}
		answer(client, append([]string{name}, args...))
		return true
	})
	return s.Addr().String()
}

// ask returns a real server's reply, which may be nil or an error.
func ask(backend *redis.Client, command []string) any {
	var args []any
	for _, word := range command {
		args = append(args, word)
	}
	reply, err := backend.Do(context.Background(), args...).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	return reply
}

func writeReply(client *server.Peer, reply any) {
	switch reply := reply.(type) {
	case error:
		client.WriteError(reply.Error())
	case string:
		client.WriteBulk(reply)
	case int64:
		client.WriteInt(int(reply))
	case []any:
		client.WriteLen(len(reply))
		for _, element := range reply {
			writeReply(client, element)
		}
	default:
		client.WriteNull()
	}
}
