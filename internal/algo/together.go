package algo

import "github.com/ratelimit/ratelimit/internal/protocol"

// TakeAll carries out a TakeAll whose members are for the given records, which are all different.
func TakeAll(records []*Record, members []protocol.Request, res *protocol.Result) {
	var fits, forgotten [protocol.MaxMembers]bool
	*res = protocol.Result{Allowed: true, Members: make([]protocol.Result, len(members))}
	for i := range members {
		forgotten[i] = records[i].refund(&members[i])
		fits[i], _ = records[i].fits(&members[i])
		res.Allowed = res.Allowed && fits[i]
	}
	for i, member := range members {
		// One that does not fit takes, to be refused and to earn its strike.
		member.Refund = 0
		if fits[i] && !res.Allowed {
			member.Op = protocol.Peek
		}
		records[i].Apply(&member, &res.Members[i])
		res.Members[i].Forgotten = forgotten[i]
	}
	res.Now = res.Members[0].Now
}
