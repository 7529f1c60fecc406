// Package parallel runs a function over a slice on a bounded number of goroutines.
package parallel

import "sync"

// Each calls f for every item, on up to workers goroutines, and waits for them.
// A panic in f comes back to the caller. With one worker or one item, f runs in the caller's goroutine.
func Each[T any](items []T, workers int, f func(T)) {
	workers = min(workers, len(items))
	work := func(worker int) {
		for i := worker; i < len(items); i += workers {
			f(items[i])
		}
	}
	if workers <= 1 {
		work(0)
		return
	}

	var wg sync.WaitGroup
	panics := make([]any, workers) // recover returns any
	for worker := range workers {
		wg.Go(func() {
			defer func() { panics[worker] = recover() }()
			work(worker)
		})
	}
	wg.Wait()
	for _, p := range panics {
		if p != nil {
			panic(p)
		}
	}
}
