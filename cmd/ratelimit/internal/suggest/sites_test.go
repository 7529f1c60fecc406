package suggest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A site is a made-up log. Its flooders are in 10.1.0.0/16, and its visitors in 10.0.0.0/16.
type site struct{ strings.Builder }

// visit spreads a caller's requests evenly over some minutes. They all succeed and their paths differ, so only their number stands out.
func (s *site) visit(network, caller, startMinute, minutes, perMinute int) {
	start := time.Date(2026, 3, 28, 0, startMinute, 0, 0, time.UTC)
	for i := range minutes * perMinute {
		at := start.Add(time.Duration(i) * time.Minute / time.Duration(perMinute)).Format("02/Jan/2006:15:04:05 -0700")
		fmt.Fprintf(&s.Builder, "10.%d.%d.%d - - [%s] \"GET /%c/%d HTTP/1.1\" 200 1\n", network, caller/256, caller%256, at, 'a'+(caller+i)%10, i)
	}
}

// refused returns how many flooders and visitors the default suggestion refuses.
func (s *site) refused(t *testing.T) (flooders, visitors int) {
	for _, c := range suggested(t, s.String(), Options{}).Candidates[0].Affected {
		if strings.HasPrefix(c.Name, "10.1.") {
			flooders++
		} else {
			visitors++
		}
	}
	return flooders, visitors
}

func TestTheFloodersOfASmallSiteAreStopped(t *testing.T) {
	for _, c := range []struct{ visitors, flooders int }{{30, 1}, {30, 5}, {150, 2}, {30, 0}, {150, 0}} {
		var s site
		for i := range c.visitors {
			s.visit(0, i, i%9, 1, 1+i*i%60)
		}
		for i := range c.flooders {
			s.visit(1, i, 0, 10, 600)
		}
		flooders, visitors := s.refused(t)
		assert.Equal(t, []int{c.flooders, 0}, []int{flooders, visitors}, c)
	}
}

func TestManyScannersDoNotBecomeUsual(t *testing.T) {
	var s, scanners site
	for i := range 60 {
		s.visit(0, i, i%9, 1, 10+i%20)
	}
	for i := range 15 {
		scanners.visit(1, i, 0, 1, 195)
	}
	s.WriteString(strings.ReplaceAll(scanners.String(), `" 200 `, `" 404 `))
	flooders, visitors := s.refused(t)
	assert.Equal(t, []int{15, 0}, []int{flooders, visitors})
}

func TestAMonitorIsLeftAloneAndASteadyScraperIsNot(t *testing.T) {
	var s site
	for i := range 60 {
		s.visit(0, i, i*20, 1, 10+i%20)
	}
	s.visit(0, 60, 0, 1440, 1)
	s.visit(1, 0, 0, 1440, 10)
	flooders, visitors := s.refused(t)
	assert.Equal(t, []int{1, 0}, []int{flooders, visitors})
}

func TestOneCallerWhoSetsTheLimitIsNamed(t *testing.T) {
	var s site
	for i := range 60 {
		s.visit(0, i, i%9, 1, 10+i%20)
	}
	assert.Empty(t, suggested(t, s.String(), Options{}).Advice)
	s.visit(1, 0, 0, 1, 240)
	assert.Equal(t, []string{"10.1.0.0 alone sets the general limit, with a peak of 240/m. If it is no real visitor, 40/m is enough for all the others."}, suggested(t, s.String(), Options{}).Advice)
}

// newSite draws visitors whose peaks per minute have a log-normal or a Pareto tail. The
// ordinary peak is the one that nine of them in ten stay within, and a flooder has 20 to 40 times that.
func newSite(r *rand.Rand, visitors, flooders int) *site {
	scale, sigma, alpha := 1+2*r.Float64(), 0.7+0.6*r.Float64(), 1.5+r.Float64()
	draw := func() float64 { return math.Exp(sigma * r.NormFloat64()) }
	if r.IntN(2) == 0 {
		draw = func() float64 { return math.Pow(1-r.Float64(), -1/alpha) }
	}
	s, minutes, peaks := new(site), []int{30, 180, 1500}[r.IntN(3)], make([]int, visitors)
	for i := range peaks {
		peaks[i] = int(math.Ceil(scale * draw()))
		s.visit(0, i, r.IntN(minutes), 1+r.IntN(1+r.IntN(3)), peaks[i])
	}
	slices.Sort(peaks)
	for i := range flooders {
		s.visit(1, i, r.IntN(minutes), 2+r.IntN(3), int(float64(20*peaks[(visitors*9+9)/10-1])*(1+r.Float64()*r.Float64())))
	}
	return s
}

func TestSlow_GeneratedSites(t *testing.T) {
	for visitors, rounds := range map[int]int{10: 20, 30: 8, 100: 3, 1000: 1, 5000: 1} {
		r := rand.New(rand.NewPCG(uint64(visitors), 0))
		var flooders, stopped, rest, touched int
		for _, share := range slices.Repeat([]float64{0, 0.02, 0.15}, rounds) {
			n := int(math.Ceil(share * float64(visitors)))
			if share == 0.15 {
				n = int(share / (1 - share) * float64(visitors))
			}
			ofFlooders, ofRest := newSite(r, visitors, n).refused(t)
			flooders, stopped, rest, touched = flooders+n, stopped+ofFlooders, rest+visitors, touched+ofRest
		}
		t.Logf("%d visitors: stopped %d of %d flooders, and touched %d of %d others", visitors, stopped, flooders, touched, rest)
		assert.GreaterOrEqual(t, 100*stopped, 95*flooders, visitors)
		assert.LessOrEqual(t, 100*touched, rest, visitors)
	}
}
