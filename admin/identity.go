package admin

import (
	"cmp"
	"os"
	"sync"

	"github.com/ratelimit/ratelimit/internal/version"
)

// An identity says which process an instance is.
type identity struct {
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Version string `json:"version"` // of this library
}

var thisProcess = sync.OnceValue(func() identity {
	host, _ := os.Hostname()
	return identity{clip(cmp.Or(host, "unknown")), os.Getpid(), version.Number}
})
