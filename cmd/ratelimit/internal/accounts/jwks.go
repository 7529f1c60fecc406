package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	keySetLife   = 10 * time.Minute
	keySetGrace  = 24 * time.Hour // for how long keys are used while they cannot be fetched again
	refetchPause = time.Second    // bounds the fetches that tokens of unknown keys can cause
)

// issuerKeys follows the keys that an issuer publishes. The zero value has none yet.
type issuerKeys struct {
	fetching sync.Mutex
	latest   atomic.Pointer[keySet]
}

// A keySet is the keys of the last fetch that worked, and how the last fetch went.
type keySet struct {
	keys     []jose.JSONWebKey
	verified *cache[Hash, Caller] // the tokens that those keys have signed

	fetched, tried time.Time
	err            error
}

func (k *issuerKeys) current() *keySet {
	if k.latest.Load() == nil {
		k.latest.CompareAndSwap(nil, &keySet{verified: new(cache[Hash, Caller])})
	}
	return k.latest.Load()
}

func (s *keySet) signed(token *jose.JSONWebSignature) bool {
	id := token.Signatures[0].Header.KeyID
	return time.Since(s.fetched) < keySetGrace && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool {
		if id != "" && key.KeyID != id {
			return false
		}
		_, err := token.Verify(key)
		return err == nil
	})
}

// verify returns the set with a key that has signed the token. If there is none, it asks whether the issuer has a new one, under any id.
func (k *issuerKeys) verify(ctx context.Context, address string, token *jose.JSONWebSignature) (*keySet, error) {
	if set := k.current(); set.signed(token) {
		if time.Since(set.fetched) > keySetLife && time.Since(set.tried) > refetchPause && k.fetching.TryLock() {
			go k.refresh(ctx, address, time.Now())
		}
		return set, nil
	}
	arrived := time.Now()
	k.fetching.Lock()
	k.refresh(ctx, address, arrived)
	switch set := k.current(); {
	case set.signed(token):
		return set, nil
	case set.err != nil:
		return nil, fmt.Errorf("the JWKS endpoint: %w", set.err)
	case set.keys == nil:
		return nil, &rejection{reason: "the issuer publishes no public key for signatures"}
	}
	return nil, &rejection{reason: "none of the issuer's keys has signed it", found: token.Signatures[0].Header.KeyID}
}

// refresh fetches the keys, unless that has been done since the given time, or has just failed. It waits out the
// pause after the last fetch, since a new key's tokens are no guesses. The caller has locked fetching, and refresh unlocks it.
func (k *issuerKeys) refresh(ctx context.Context, address string, since time.Time) {
	defer k.fetching.Unlock()
	set := *k.current()
	pause := time.Until(set.tried.Add(refetchPause))
	if set.tried.After(since) || set.err != nil && pause > 0 {
		return
	}
	time.Sleep(pause)
	began := time.Now()
	keys, err := fetchKeys(ctx, address)
	set.tried, set.err = time.Now(), err
	if err == nil {
		if !reflect.DeepEqual(keys, set.keys) { // A token ends with the key that has signed it.
			set.verified = new(cache[Hash, Caller])
		}
		set.keys, set.fetched, set.tried = keys, began, began
	}
	k.latest.Store(&set)
}

// fetchKeys passes over the keys that it cannot use, so that one of a new kind does not hide the rest.
func fetchKeys(ctx context.Context, address string) (keys []jose.JSONWebKey, _ error) {
	var set struct{ Keys []json.RawMessage }
	status, err := fetch(ctx, address, http.Header{}, &set)
	if err != nil {
		return nil, err
	}
	if set.Keys == nil {
		return nil, fmt.Errorf(`its answer, with the status %d, has no list of "keys"`, status)
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
