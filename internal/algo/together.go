package algo

import "github.com/ratelimit/ratelimit/store"

// TakeAll carries out a TakeAll whose members are for the given records, which are all different.
func TakeAll(records []*Record, members []store.Request, res *store.Result) {
	var fits, forgotten [store.MaxMembers]bool
	*res = store.Result{Allowed: true, Members: make([]store.Result, len(members))}
	for i := range members {
		forgotten[i] = records[i].refund(&members[i])
		fits[i], _ = records[i].fits(&members[i])
		res.Allowed = res.Allowed && fits[i]
	}
	for i, member := range members {
		// One that does not fit takes, to be refused and to earn its strike.
		if member.Refund = 0; fits[i] && !res.Allowed {
			member.Op = store.Peek
		}
		records[i].Apply(&member, &res.Members[i])
		res.Members[i].Forgotten = forgotten[i]
	}
	res.Now = res.Members[0].Now
}
