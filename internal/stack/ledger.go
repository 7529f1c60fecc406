package stack

import (
	"context"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/layer/backend"
	"github.com/ratelimit/ratelimit/internal/layer/fallback"
	"github.com/ratelimit/ratelimit/internal/layer/ledger"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// ledgerLinks lead from other layers to the ledger's. Without a ledger they lead nowhere.
type ledgerLinks struct {
	above      func(next call.Layer) call.Layer
	onLoss     func(error)
	onRestored func(*protocol.Key, *call.Policy, *protocol.Copy)
	onLapsed   fallback.LapseFunc
}

func (s *Stack) addLedger(c Config, bottom *backend.Layer) ledgerLinks {
	if c.Ledger == nil {
		return ledgerLinks{
			above: func(next call.Layer) call.Layer { return next }, onLoss: c.OnLoss,
			onRestored: func(*protocol.Key, *call.Policy, *protocol.Copy) {},
			onLapsed:   func(*protocol.Key, *call.Policy, *protocol.Limit, int64, int64) {},
		}
	}
	s.Ledger = ledger.New(ledger.Config{
		Ask: bottom.Ask, Nodes: s.nodeKeys, NodeOf: c.Store.Node,
		Ledger: c.Ledger, Months: c.LedgerMonths, KeyText: c.KeyText, Now: c.Now, Logger: c.Logger,
	})
	return ledgerLinks{
		above: func(next call.Layer) call.Layer {
			s.Ledger.Next = next
			return s.Ledger
		},
		onLoss: func(err error) {
			c.OnLoss(err)
			s.Ledger.AfterLoss()
		},
		onRestored: s.Ledger.Note, onLapsed: s.Ledger.Correct,
	}
}

// flushLedger writes what is pending, once or until that works.
func (s *Stack) flushLedger(ctx context.Context, retries bool) error {
	for s.Ledger != nil {
		err := s.Ledger.Flush(ctx)
		if err == nil || !retries {
			return err
		}
		select {
		case <-time.After(flushRetry):
		case <-ctx.Done():
			waiting, _ := s.Ledger.Backlog()
			return fmt.Errorf("the ledger lacks the latest usage of %d keys: %w", waiting, err)
		}
	}
	return nil
}
