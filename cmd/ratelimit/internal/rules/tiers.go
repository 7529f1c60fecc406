package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/ledger"
)

const ledgerTimeout = time.Second

var errTierUnknown = errors.New("the tier comes with a credential, and neither this instance nor the ledger has seen one of this account lately")

// tierAmong returns the look-up for a rule that has the given tiers.
func (s *Set) tierAmong(rule string, own map[string]ratelimit.Policy) func(context.Context, ratelimit.Key) (string, error) {
	return func(ctx context.Context, key ratelimit.Key) (string, error) {
		caller, known := accounts.From(ctx), true
		if key.Account() == "" {
			return "", nil
		} else if caller.Account != key.Account() { // as on the admin page
			caller.Tier, known = s.tierOf(ctx, rule, key.Account())
		}
		switch _, hasIt := own[caller.Tier]; {
		case !known:
			return "", errTierUnknown
		case !hasIt && slices.Contains(s.tiers, caller.Tier): // Only other rules tell that tier apart.
			return "", nil
		}
		return caller.Tier, nil
	}
}

// tierOf finds an account's tier without its credential. The ledger has that of
// its last request to any instance, so it comes before what this one remembers.
func (s *Set) tierOf(ctx context.Context, rule, account string) (tier string, known bool) {
	if tier, known := s.accounts.TierInFile(account); known {
		return tier, true
	}
	tier, known = s.accounts.TierOf(account)
	if s.limiter.Ledger() == nil || !s.config.HasCalendarQuota() {
		return tier, known
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	now, remembered := time.Now(), known
	for row, err := range ledger.Of(ctx, s.limiter.Ledger(), ratelimit.AccountKey(account).String(), now.AddDate(0, 0, -31), now) {
		// Another rule's row has that rule's default, if it lacks the account's tier.
		if err == nil && slices.Contains(s.tiers, row.Tier) && (row.Rule == rule || !remembered) {
			tier, known, remembered = row.Tier, true, remembered || row.Rule == rule
		}
	}
	return tier, known
}

// WithTier returns a context for a call under a rule, without a credential. With no tier, the account has the one that is known of it, or the default.
func (s *Set) WithTier(ctx context.Context, rule, account, tier string) (context.Context, error) {
	if tier != "" && !slices.Contains(s.tiers, tier) {
		return ctx, fmt.Errorf("unknown tier %.64q; want one of %.64q", tier, s.tiers)
	}
	if tier == "" && account != "" && s.tiers != nil {
		tier, _ = s.tierOf(ctx, rule, account)
	}
	return accounts.As(ctx, accounts.Caller{Account: account, Tier: tier}), nil
}
