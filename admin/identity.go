package admin

import (
	"cmp"
	"os"
	"runtime/debug"
	"sync"
)

const libraryPath = "github.com/ratelimit/ratelimit"

// An identity says which process an instance is.
type identity struct {
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Version string `json:"version"` // of this library
}

var thisProcess = sync.OnceValue(func() identity {
	host, _ := os.Hostname()
	return identity{clip(cmp.Or(host, "unknown")), os.Getpid(), clip(cmp.Or(libraryVersion(), "unknown"))}
})

func libraryVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if module.Path == libraryPath {
			return cmp.Or(module.Replace, module).Version
		}
	}
	return ""
}
