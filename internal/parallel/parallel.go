// Package parallel runs a function over a slice on a bounded number of goroutines.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each is [Times] for the items of a slice.
func Each[T any](items []T, workers int, f func(T)) {
	Times(len(items), workers, func(i int) { f(items[i]) })
}

// Times calls f with 0 to n-1, on up to workers goroutines, and waits for them.
// A panic in f comes back to the caller. With one worker or one call, f runs in the caller's goroutine.
func Times(n, workers int, f func(int)) {
	workers = min(workers, n)
	if workers <= 1 {
		for i := range n {
			f(i)
		}
		return
	}

	var wg sync.WaitGroup
	var taken atomic.Int64
	panics := make([]any, workers) // recover returns any
	for worker := range workers {
		wg.Go(func() {
			defer func() { panics[worker] = recover() }()
			for i := int(taken.Add(1)) - 1; i < n; i = int(taken.Add(1)) - 1 {
				f(i)
			}
		})
	}
	wg.Wait()
	for _, p := range panics {
		if p != nil {
			panic(p)
		}
	}
}
