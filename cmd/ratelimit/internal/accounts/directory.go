package accounts

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
)

// A Directory is the sources in their order. The first that knows a credential wins.
type Directory struct {
	sources  []Source
	sessions []*Endpoint // the sources that read a cookie
	headers  []string
	tiers    *cache[string, string] // of the accounts that have come lately

	// claimed verifies the credentials that are meant for a source, and stray looks for any other among the keys.
	claimed, stray ratelimit.KeySource
}

// New returns a directory. From the one that it replaces, which may be nil, it keeps what has been cached.
func New(sources []Source, old *Directory) *Directory {
	d := &Directory{sources: slices.Clone(sources), tiers: new(cache[string, string])}
	if old != nil {
		d.inherit(old)
	}
	var claimed []ratelimit.KeySource
	for _, s := range d.sources {
		if e, ok := s.(*Endpoint); ok && e.Cookie != "" {
			d.sessions = append(d.sessions, e)
		}
		for _, header := range s.headers() {
			if !slices.Contains(d.headers, header) {
				d.headers, claimed = append(d.headers, header), append(claimed, d.claimedIn(header))
			}
		}
	}
	known := ratelimit.ByAccount(func(r *http.Request) string { return From(r.Context()).Account })
	d.claimed, d.stray = ratelimit.FirstOf(append(claimed, known)...), ratelimit.ByBearer(d.findStray)
	return d
}

func (d *Directory) inherit(old *Directory) {
	d.tiers = old.tiers
	for i, s := range d.sources {
		for _, earlier := range old.sources {
			if sameSettings(s, earlier) {
				d.sources[i] = earlier
			}
		}
	}
}

func sameSettings(a, b Source) bool {
	switch a := a.(type) {
	case *Endpoint:
		b, ok := b.(*Endpoint)
		return ok && a.EndpointSettings == b.EndpointSettings
	case *JWT:
		b, ok := b.(*JWT)
		return ok && a.JWTSettings == b.JWTSettings
	}
	return false
}

// KeySource finds the account of a request that has come through [Directory.Track].
func (d *Directory) KeySource() ratelimit.KeySource { return d.claimed }

// HasCredential reports whether there is anything in a request for the directory to verify.
func (d *Directory) HasCredential(r *http.Request) bool {
	return d.sessions != nil && r.Header["Cookie"] != nil ||
		slices.ContainsFunc(d.headers, func(header string) bool { return r.Header[header] != nil })
}

// Track returns r with a context in which the directory leaves the caller that it finds.
//
// A bearer token that no source claims is probably the application's own, and is no failed credential. But it
// may be a key that was not made here, or a guess at one. So it is looked for behind the gate, as a session is.
func (d *Directory) Track(r *http.Request, gate *Gate) *http.Request {
	found := new(findings)
	r = r.WithContext(context.WithValue(r.Context(), findingsKey{}, found))
	d.trackSession(r, gate, found)
	for _, header := range d.headers {
		c := credential{header: header, value: r.Header.Get(header)}
		switch {
		case c.value == "":
		case d.claims(c):
			found.claimed = append(found.claimed, c)
		case header != authorization || len(d.keyFiles(header)) == 0:
		case looksLikeJWT(c.secret()): // Nobody can guess one.
			_, _, _ = d.findStray(r.Context(), c.secret())
		default:
			v, _ := gate.limiter.CheckAccount(d.stray, http.Header{}, r)
			v.Done()
		}
	}
	return r
}

// claims reports whether c is meant for any source, and otherwise logs why not.
func (d *Directory) claims(c credential) bool {
	var why *rejection
	for _, s := range d.sources {
		if !slices.Contains(s.headers(), c.header) {
			continue
		}
		refusal := s.claims(c)
		if refusal == nil {
			return true
		}
		why = closer(why, refusal)
	}
	why.log()
	return false
}

// claimedIn returns the key source for the credential in a header, if that is meant for a source.
func (d *Directory) claimedIn(header string) ratelimit.KeySource {
	read := func(r *http.Request) string {
		for _, c := range findingsOf(r.Context()).claimed {
			if c.header == header {
				return c.value
			}
		}
		return ""
	}
	return ratelimit.BySecret(read, func(ctx context.Context, value string) (string, bool, error) {
		caller, err := d.verify(ctx, credential{header: header, value: value})
		return caller.Account, findingsOf(ctx).note(caller), err
	})
}

// verify fails only if no source knows c, and one could not tell.
func (d *Directory) verify(ctx context.Context, c credential) (_ Caller, failure error) {
	var why *rejection
	for _, s := range d.sources {
		if !slices.Contains(s.headers(), c.header) {
			continue
		}
		caller, err := s.find(ctx, c)
		if refusal, ok := errors.AsType[*rejection](err); ok {
			why, err = closer(why, refusal), nil
		}
		failure = cmp.Or(failure, err)
		if err != nil || caller.Account == "" {
			continue
		}
		if _, isFile := s.(*Keys); !isFile {
			d.tiers.put(caller.Account, caller.Tier, tierMemory)
		}
		return caller, nil
	}
	why.log()
	return Caller{}, failure
}

func (d *Directory) findStray(ctx context.Context, token string) (account string, ok bool, _ error) {
	for _, keys := range d.keyFiles(authorization) {
		if caller := keys.Table().Find(HashOf(token)); findingsOf(ctx).note(caller) {
			return caller.Account, true, nil
		}
	}
	return "", false, nil
}

// keyFiles returns the files of keys that read a header, or all of them for "".
func (d *Directory) keyFiles(header string) (files []*Keys) {
	for _, s := range d.sources {
		if keys, isFile := s.(*Keys); isFile && (header == "" || slices.Contains(s.headers(), header)) {
			files = append(files, keys)
		}
	}
	return files
}

// TierOf returns the tier of an account without its credential: from a file of keys, or as it last came. It reports false if it cannot know.
func (d *Directory) TierOf(account string) (tier string, known bool) {
	if tier, known := d.TierInFile(account); known {
		return tier, true
	}
	return d.tiers.get(account)
}

// TierInFile reports false if the account's tier can only come with its credential.
func (d *Directory) TierInFile(account string) (tier string, known bool) {
	files := d.keyFiles("")
	for _, keys := range files {
		if tier, ok := keys.Table().TierOf(account); ok {
			return tier, true
		}
	}
	return "", len(files) == len(d.sources)
}
