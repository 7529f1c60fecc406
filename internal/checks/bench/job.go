package main

import (
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"
)

// A job is what a limiter is asked to enforce.
type job struct {
	shape  shape
	count  int
	window time.Duration

	timeout time.Duration // ratelimit's Config.Timeout; the peers keep no deadline
}

type shape int

const (
	sliding   shape = iota // a peer uses the one algorithm that it has
	bucket                 // likewise
	fixed                  // likewise
	twoLimits              // also a limit per day, and a penalty, which the peers go without
	threeKeys              // by address, user and organisation
)

const perDay = 10_000

// A limit is one part of a job, for which a peer makes one call.
type limit struct {
	prefix string // keeps its keys apart from those of the job's other limits
	key    func(*http.Request) string
	count  int
	window time.Duration
}

// moreLimits returns the job's limits other than the one by address that every job has.
func (j job) moreLimits() []limit {
	switch j.shape {
	case twoLimits:
		return []limit{{"day:", host, perDay, 24 * time.Hour}}
	case threeKeys:
		return []limit{{"user:", user, j.count, j.window}, {"org:", organisation, usersPerOrganisation * j.count, j.window}}
	}
	return nil
}

func host(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// user stands for the application's authentication. Each address has one user.
func user(r *http.Request) string { return host(r) }

const (
	usersPerOrganisation = 5
	usersPerBlock        = usersPerOrganisation * manyCallers
)

// organisation deals each block of users out to as many organisations as there
// are callers. So requests that run at once share no record, which would favour batching.
func organisation(r *http.Request) string {
	b := netip.MustParseAddrPort(r.RemoteAddr).Addr().As4()
	i := int(b[1])<<16 | int(b[2])<<8 | int(b[3])
	return strconv.Itoa(i/usersPerBlock*manyCallers + i%manyCallers)
}
