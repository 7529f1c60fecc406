package admin

import (
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/parallel"
)

const (
	callTimeout = 10 * time.Second // for all that one request, or one batch of the index, asks of the store
	maxParallel = 8                // calls to the store, and so to the application's look-ups, for each of those
)

// inParallel calls do with 0 to n-1, and returns each call's error.
func inParallel(n int, do func(i int) error) []error {
	errs := make([]error, n)
	parallel.Times(n, maxParallel, func(i int) { errs[i] = recovering(func() error { return do(i) }) })
	return errs
}

// recovering turns a panic into an error. On our own goroutines, where net/http
// cannot catch it, one in the application's tier look-up would end the process.
func recovering(do func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return do()
}
