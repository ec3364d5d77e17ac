package group

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// inviteVersion is the first of JoinGroup in which a client is told its id before it joins, so that
	// one that retries leaves no member behind.
	inviteVersion = 4
	// skipAssignmentVersion is the first in which a leader can be told to assign nothing.
	skipAssignmentVersion = 9
)

// checkJoin returns what is wrong with a request, whatever its group.
func checkJoin(r *kmsg.JoinGroupRequest) error {
	long := func(p kmsg.JoinGroupRequestProtocol) bool { return len(p.Name) > maxNameBytes }
	switch session := time.Duration(r.SessionTimeoutMillis) * time.Millisecond; {
	case session < minSession || session > maxSession:
		return fmt.Errorf("%w: session.timeout.ms must be from %d to %d", kerr.InvalidSessionTimeout, minSession.Milliseconds(), maxSession.Milliseconds())
	case r.ProtocolType == "" || len(r.Protocols) == 0 || len(r.Protocols) > maxProtocols:
		return fmt.Errorf("%w: a member must name a type, and offer 1 to %d protocols", kerr.InconsistentGroupProtocol, maxProtocols)
	case len(r.ProtocolType) > maxNameBytes, slices.ContainsFunc(r.Protocols, long), r.InstanceID != nil && len(*r.InstanceID) > maxNameBytes:
		return fmt.Errorf("%w: the name of an instance, a protocol or its type may have %d bytes", kerr.InvalidRequest, maxNameBytes)
	}
	return nil
}

// join gives freshID to a client that has no id.
func (g *group) join(now time.Time, from Caller, r *kmsg.JoinGroupRequest, freshID string, answer chan<- *kmsg.JoinGroupResponse) (err error) {
	m := newMember(from, r)
	var old *member // whose place m takes
	_, invited := g.invited[m.ID]
	switch {
	case m.ID == "":
		m.ID, old = freshID, g.byInstance(m.Instance)
	case !invited || m.Instance != nil:
		old, err = g.find(m.ID, m.Instance)
	}
	switch {
	case err != nil:
		return err
	case len(g.Members) > 0 && r.ProtocolType != g.ProtocolType, g.preferredBy(m, old) == "":
		return fmt.Errorf("%w: it offers no protocol that all the other members do", kerr.InconsistentGroupProtocol)
	case old != nil:
		return g.rejoin(now, old, m, r.Version, answer)
	case r.MemberID == "" && m.Instance == nil && r.Version >= inviteVersion:
		return g.invite(m.ID, now.Add(m.Session), answer)
	}
	g.uninvite(m.ID)
	if err := g.quota.check(g.load, load{1, m.size()}); err != nil {
		return err
	}
	g.quota.add(&g.load, load{1, m.size()})
	m.joining = answer
	g.ProtocolType, g.Members = r.ProtocolType, append(g.Members, m)
	g.rebalance(now)
	return nil
}

func (g *group) invite(id string, until time.Time, answer chan<- *kmsg.JoinGroupResponse) error {
	if err := g.quota.check(g.load, load{members: 1}); err != nil {
		return err
	}
	g.quota.add(&g.load, load{members: 1})
	g.invited[id] = until
	answer <- refusedJoin(id, kerr.MemberIDRequired.Code)
	return nil
}

// uninvite reports whether the id was invited.
func (g *group) uninvite(id string) bool {
	_, invited := g.invited[id]
	if invited {
		delete(g.invited, id)
		g.quota.add(&g.load, load{members: -1})
	}
	return invited
}

// rejoin puts m in the place of old, which is the same client or, if their ids differ, a static
// member before its restart.
func (g *group) rejoin(now time.Time, old, m *member, version int16, answer chan<- *kmsg.JoinGroupResponse) error {
	m.Instance, m.Assignment, m.joining = old.Instance, old.Assignment, answer
	more := load{bytes: m.size() - old.size()}
	if err := g.quota.check(g.load, more); err != nil {
		return err
	}
	g.quota.add(&g.load, more)
	restarted, leads := m.ID != old.ID, g.Leader == old.ID
	if restarted {
		old.interrupt(now, kerr.FencedInstanceID)
	} else {
		old.interrupt(now, kerr.RebalanceInProgress)
	}
	g.Members[slices.Index(g.Members, old)] = m
	if leads {
		g.Leader = m.ID
	}
	switch {
	case restarted && g.phase == stable && g.elect() == g.Protocol:
		// It gets its old assignment back, and no one else is disturbed.
		response := g.joined(m)
		if leads && version < skipAssignmentVersion {
			response.LeaderID, response.Members = old.ID, nil // If it knew that it leads, it would assign.
		}
		response.SkipAssignment, g.unsaved = leads, true
		m.answerJoin(now, response)
	case !restarted && m.offersTheSame(old) && (g.phase == syncing || g.phase == stable && !leads):
		m.answerJoin(now, g.joined(m)) // It has lost the answer. A leader joins again to ask for a rebalance.
	default:
		g.rebalance(now)
	}
	return nil
}

// preferredBy returns the first of m's protocols that all members but one offer, or "".
func (g *group) preferredBy(m, except *member) string {
	for _, p := range m.Protocols {
		lacks := func(other *member) bool {
			_, offered := other.metadata(p.Name)
			return !offered && other != except
		}
		if g.first(lacks) == nil {
			return p.Name
		}
	}
	return ""
}

// elect returns the protocol that most members prefer among those that all offer. join sees to it
// that there is one.
func (g *group) elect() (winner string) {
	offers, votes := map[string]int{}, map[string]int{}
	for _, m := range g.Members {
		for i, p := range m.Protocols {
			if slices.IndexFunc(m.Protocols, func(q protocol) bool { return q.Name == p.Name }) == i {
				offers[p.Name]++
			}
		}
	}
	for _, m := range g.Members {
		name := m.Protocols[slices.IndexFunc(m.Protocols, func(p protocol) bool { return offers[p.Name] == len(g.Members) })].Name
		votes[name]++
		if votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

// rebalance has the group be joining, and moves it on if it has no one left to wait for.
func (g *group) rebalance(now time.Time) {
	if g.phase == empty {
		g.gathered = now.Add(g.quota.gather)
	}
	if g.phase != joining {
		g.phase, g.deadline = joining, now.Add(g.patience())
		for _, m := range g.Members {
			if m.syncing != nil {
				m.interrupt(now, kerr.RebalanceInProgress)
			}
		}
	}
	if g.overdue(now) {
		// A static member keeps its place for as long as its session lasts.
		g.remove(now, func(m *member) bool { return m.joining == nil && m.Instance == nil })
	} else if !g.allJoined(now) {
		return
	}
	g.startGeneration(now)
}

// patience is the longest rebalance timeout of any member.
func (g *group) patience() (longest time.Duration) {
	for _, m := range g.Members {
		longest = max(longest, m.Rebalance)
	}
	return longest
}

func (g *group) startGeneration(now time.Time) {
	g.deadline = now.Add(g.patience())
	leader := g.byID(g.Leader)
	if leader == nil || leader.joining == nil {
		leader = g.first(func(m *member) bool { return m.joining != nil })
	}
	if leader == nil && len(g.Members) > 0 {
		return // Only absent static members are left, so the wait starts over.
	}
	g.Generation = g.Generation%math.MaxInt32 + 1
	if leader == nil {
		g.phase, g.Leader, g.Protocol, g.unsaved = empty, "", "", true
		return
	}
	g.phase, g.Leader, g.Protocol = syncing, leader.ID, g.elect()
	for _, m := range g.Members {
		if m.joining != nil {
			m.answerJoin(now, g.joined(m))
		}
	}
}

// joined tells a member of the current generation.
func (g *group) joined(m *member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.Generation, ProtocolType: new(g.ProtocolType), Protocol: new(g.Protocol), LeaderID: g.Leader, MemberID: m.ID,
	}
	if m.ID != g.Leader {
		return response
	}
	for _, m := range g.Members {
		metadata, _ := m.metadata(g.Protocol)
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: m.Instance, ProtocolMetadata: metadata})
	}
	return response
}
