package algo

import "github.com/ratelimit/ratelimit/internal/protocol"

// restore merges an earlier copy into the record, and reports whether that has changed it. Figures only
// rise, unless a later stamp says that an operator has lowered them. So copies can come in any order, and twice.
func (r *Record) restore(data []byte) (changed bool) {
	known := records.Get().(*Record)
	defer records.Put(known)
	if known.Load(data, Clock{Now: r.now - r.lag - r.offset, Wall: r.wall, Slack: Never}, 0) != nil || known.repaired {
		return false
	}
	shift := r.offset - known.offset // from its clock to ours
	ours, theirs := r.stamps(), known.stamps()
	for c := range restored {
		if theirs[c] > ours[c] {
			r.setStamp(c, theirs[c], known.stampWindow(c).ends()+shift)
			changed = true
		}
	}

	if theirs[judged] > ours[judged] {
		r.standing = standing{}
	}
	if theirs[judged] >= ours[judged] {
		changed = r.restorePenalties(&known.standing, shift) || changed
	}

	a := &known.adjustments
	if theirs[boosted] > ours[boosted] || theirs[boosted] == ours[boosted] && r.adjustments.boost == 0 && a.boost > 0 {
		r.setBoost(known.until(a.boostEnd), a.boost)
		changed = true
	}

	if theirs[reset] > ours[reset] {
		r.id = known.id
	}
	r.catchUp(ours, theirs)
	known.catchUp(theirs, ours)
	for i := range len(known.windows) {
		if w := &known.windows[i]; w.algorithm == protocol.Calendar && w.inUse() {
			changed = r.restorePeriod(known, known.periodOf(w)) || changed
		}
	}
	return changed
}

func (r *Record) restorePenalties(known *standing, shift int64) (changed bool) {
	onOurClock := func(end int64) int64 {
		if end == Never {
			return Never
		}
		return end + shift
	}
	if known.banEnd > 0 {
		changed = r.standing.ban(onOurClock(known.banEnd), known.block)
	}
	if known.demotionEnd > 0 {
		changed = r.standing.demote(onOurClock(known.demotionEnd), known.share) || changed
	}
	return changed
}

// catchUp applies any reset or revocation that only the other copy knows of, to the windows that were open by then.
func (r *Record) catchUp(own, other [changes]int64) {
	for i := range r.windows {
		w := &r.windows[i]
		missed := func(c change) bool {
			return w.algorithm == protocol.Calendar && other[c] > own[c] && w.first <= other[c]
		}
		if missed(reset) {
			w.clear()
		} else if missed(revoked) {
			w.tail = 0
		}
	}
}

func (r *Record) restorePeriod(known *Record, p period) (changed bool) {
	theirs, _ := known.account(p)
	ours, ok := r.account(p)
	merged := account{max(ours.charged, theirs.charged), max(ours.refunded, theirs.refunded), max(ours.granted, theirs.granted), ours.since}
	// What was all counted after the copy was made cannot be in it, so the two add up.
	isLater := ours.isEmpty() || ours.since > known.found
	if isLater {
		merged = account{
			min(ours.charged+theirs.charged, MaxUsed), min(ours.refunded+theirs.refunded, MaxUsed),
			min(ours.granted+theirs.granted, protocol.MaxCount), ours.since,
		}
	}
	if !ok || merged == ours {
		return false
	}
	if isLater {
		r.id = known.id // so that the charges which are back can still be refunded
	}
	merged.since = min(ours.since, theirs.since)
	r.setAccount(p, merged)
	return true
}
