package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// A server is a redis-server of the benchmark's own.
type server struct {
	addr  string
	cmd   *exec.Cmd
	admin *redis.Client
}

// running are the servers that a failure has to stop.
var running []*server

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

// startRedis starts a server with more options, under the command in wrapper if there is one.
func startRedis(wrapper []string, options ...string) *server {
	l := listen()
	s := &server{addr: l.Addr().String()}
	check(l.Close())
	_, port, _ := net.SplitHostPort(s.addr)
	program := cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server")
	command := slices.Concat(wrapper, []string{program, "--bind", "127.0.0.1", "--port", port, "--save", ""}, options)
	s.cmd = exec.Command(command[0], command[1:]...)
	s.cmd.Dir = os.TempDir()
	check(s.cmd.Start())
	running = append(running, s)
	for range 3000 {
		if conn, err := net.Dial("tcp", s.addr); err == nil {
			check(conn.Close())
			s.admin = redis.NewClient(&redis.Options{Addr: s.addr})
			return s
		}
		time.Sleep(10 * time.Millisecond)
	}
	check(errors.New("redis-server did not start"))
	return nil
}

// stop lets the server end by itself if it will, because callgrind writes its counts only then.
// It does nothing to a server that has stopped.
func (s *server) stop() {
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	kill := time.AfterFunc(30*time.Second, func() { _ = s.cmd.Process.Kill() })
	defer kill.Stop()
	_ = s.cmd.Wait()
}

func (s *server) flush() { check(s.admin.FlushAll(context.Background()).Err()) }

func (s *server) info(section string) map[string]string {
	for _, fields := range must(s.admin.InfoMap(context.Background(), section).Result()) {
		return fields
	}
	return nil
}

// cpu returns the processor time that the server has used, in microseconds.
func (s *server) cpu() float64 {
	info := s.info("cpu")
	return 1e6 * (must(strconv.ParseFloat(info["used_cpu_sys"], 64)) + must(strconv.ParseFloat(info["used_cpu_user"], 64)))
}
