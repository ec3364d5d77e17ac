package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A phase is where a group stands, under the name that Kafka's tools show.
type phase string

const (
	empty   phase = "Empty"
	joining phase = "PreparingRebalance"
	syncing phase = "CompletingRebalance"
	stable  phase = "Stable"
	dead    phase = "Dead" // It has been removed, or never was.
)

// A group is the state machine of the classic protocol. It has no lock, clock or I/O of its own.
//
//  1. A member that comes, goes or changes its metadata starts a rebalance, and the group is joining.
//     The others learn of it from their heartbeats.
//  2. Once all have joined again, or time is up, a new generation begins and the group is syncing. One
//     member, the leader, is given everyone's metadata.
//  3. The leader sends everyone's assignments, and the group is stable.
//
// Whether a rebalance is eager or cooperative is the members' affair: the second is two rounds of the
// same steps. Only a member of the current generation may commit, so one that has lost its partitions
// cannot overwrite the commits of their new owner.
//
// A method that takes a channel either returns an error or sees to it that the channel gets one answer.
type group struct {
	snapshot
	phase    phase
	deadline time.Time // of joining, or of syncing
	gathered time.Time // No generation begins before it.
	// invited are the ids that have been given out, and until when their clients may join with them.
	invited map[string]time.Time
	// unsaved says that the group has become stable or empty, or has a new static member.
	unsaved bool

	quota *quota
	load  load
}

// A snapshot is what a group keeps across a restart. With members, it is that of a stable group.
type snapshot struct {
	Owner        string    `msgpack:"owner,omitempty"` // the user who made it
	ProtocolType string    `msgpack:"type,omitempty"`
	Protocol     string    `msgpack:"protocol,omitempty"`
	Generation   int32     `msgpack:"generation"`
	Leader       string    `msgpack:"leader,omitempty"`
	Members      []*member `msgpack:"members,omitempty"` // The oldest comes first.
}

// restore gives each member a whole session to show that it is still there.
func restore(s snapshot, q *quota, now time.Time) *group {
	g := &group{snapshot: s, phase: empty, invited: map[string]time.Time{}, quota: q}
	for _, m := range g.Members {
		g.phase, m.heard = stable, now
		q.add(&g.load, load{1, m.size()})
	}
	return g
}

// durable returns the snapshot to save. In a rebalance, it has no members.
func (g *group) durable() snapshot {
	if g.phase == stable {
		return g.snapshot
	}
	return snapshot{Owner: g.Owner, ProtocolType: g.ProtocolType, Generation: g.Generation}
}

func (g *group) byID(id string) *member {
	return g.first(func(m *member) bool { return m.ID == id })
}

func (g *group) byInstance(instance *string) *member {
	return g.first(func(m *member) bool { return instance != nil && m.Instance != nil && *m.Instance == *instance })
}

func (g *group) first(matches func(*member) bool) *member {
	if i := slices.IndexFunc(g.Members, matches); i >= 0 {
		return g.Members[i]
	}
	return nil
}

// find returns the member that has an id and, unless that is nil, an instance.
func (g *group) find(id string, instance *string) (*member, error) {
	m := g.byInstance(instance)
	if instance == nil {
		m = g.byID(id)
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.ID != id:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

// current is find for a member that must be of this generation.
func (g *group) current(who Identity) (*member, error) {
	m, err := g.find(who.Member, who.Instance)
	if err == nil && who.Generation != g.Generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (g *group) heartbeat(now time.Time, who Identity) error {
	m, err := g.current(who)
	if err != nil {
		return err
	}
	m.heard = now
	if g.phase == joining {
		return kerr.RebalanceInProgress
	}
	return nil
}

// mayCommit allows a commit while the group is joining, since members save their work before they join.
// A client that is no member may commit only while no one else is.
func (g *group) mayCommit(who Identity) error {
	if who.Generation < 0 && g.phase == empty {
		return nil
	}
	_, err := g.current(who)
	if err == nil && g.phase == syncing {
		return kerr.RebalanceInProgress
	}
	return err
}

func (g *group) sync(now time.Time, r *kmsg.SyncGroupRequest, answer chan<- *kmsg.SyncGroupResponse) error {
	m, err := g.current(Identity{r.MemberID, r.InstanceID, r.Generation})
	switch {
	case err != nil:
		return err
	case r.ProtocolType != nil && *r.ProtocolType != g.ProtocolType, r.Protocol != nil && *r.Protocol != g.Protocol:
		return kerr.InconsistentGroupProtocol
	case g.phase == joining:
		return kerr.RebalanceInProgress
	case g.phase == syncing && m.ID == g.Leader:
		if err := g.assign(r.GroupAssignment); err != nil {
			return err
		}
		g.phase, g.unsaved = stable, true
	}
	m.interrupt(now, kerr.RebalanceInProgress) // It has given up on an earlier request.
	m.syncing = answer
	for _, m := range g.Members {
		if m.syncing != nil && g.phase == stable {
			m.answerSync(now, &kmsg.SyncGroupResponse{ProtocolType: new(g.ProtocolType), Protocol: new(g.Protocol), MemberAssignment: m.Assignment})
		}
	}
	return nil
}

// assign gives nothing to a member that the leader has left out.
func (g *group) assign(assignments []kmsg.SyncGroupRequestGroupAssignment) error {
	byID := make(map[string][]byte, len(assignments))
	for _, a := range assignments {
		byID[a.MemberID] = a.MemberAssignment
	}
	var more load
	for _, m := range g.Members {
		more.bytes += int64(len(byID[m.ID]) - len(m.Assignment))
	}
	if err := g.quota.check(g.load, more); err != nil {
		return err
	}
	for _, m := range g.Members {
		m.Assignment = bytes.Clone(byID[m.ID])
	}
	g.quota.add(&g.load, more)
	return nil
}

// leave also takes an instance without an id, which is how an administrator removes a static member.
func (g *group) leave(now time.Time, id string, instance *string) error {
	if g.uninvite(id) {
		return nil
	}
	if static := g.byInstance(instance); static != nil && id == "" {
		id = static.ID
	}
	leaver, err := g.find(id, instance)
	if err == nil {
		g.remove(now, func(m *member) bool { return m == leaver })
		g.rebalance(now)
	}
	return err
}

// remove reports whether any member went.
func (g *group) remove(now time.Time, goes func(*member) bool) bool {
	before := len(g.Members)
	g.Members = slices.DeleteFunc(g.Members, func(m *member) bool {
		if !goes(m) {
			return false
		}
		m.interrupt(now, kerr.UnknownMemberID)
		g.quota.add(&g.load, load{-1, -m.size()})
		return true
	})
	return len(g.Members) < before
}

func (g *group) overdue(now time.Time) bool {
	return (g.phase == joining || g.phase == syncing) && !now.Before(g.deadline)
}

// allJoined reports whether a rebalance has no one left to wait for.
func (g *group) allJoined(now time.Time) bool {
	gathering := len(g.Members) > 0 && now.Before(g.gathered)
	return g.phase == joining && !gathering && g.first(func(m *member) bool { return m.joining == nil }) == nil
}

// due reports whether tick has anything to do.
func (g *group) due(now time.Time) bool {
	for _, until := range g.invited {
		if !now.Before(until) {
			return true
		}
	}
	return g.overdue(now) || g.allJoined(now) || g.first(func(m *member) bool { return m.expired(now) }) != nil
}

// tick removes those whose time is up.
func (g *group) tick(now time.Time) {
	for id, until := range g.invited {
		if !now.Before(until) {
			g.uninvite(id)
		}
	}
	syncOverdue := g.phase == syncing && g.overdue(now)
	removed := g.remove(now, func(m *member) bool { return m.expired(now) || syncOverdue && m.syncing == nil })
	if removed || g.phase == joining {
		g.rebalance(now)
	}
}

// describe has metadata and assignments only for a stable group, as Kafka does.
func (g *group) describe(d *kmsg.DescribeGroupsResponseGroup) {
	d.State, d.ProtocolType = string(g.phase), g.ProtocolType
	for _, m := range g.Members {
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.ID, InstanceID: m.Instance, ClientID: m.ClientID, ClientHost: m.Host}
		if g.phase == stable {
			d.Protocol, described.MemberAssignment = g.Protocol, m.Assignment
			described.ProtocolMetadata, _ = m.metadata(g.Protocol)
		}
		d.Members = append(d.Members, described)
	}
}
