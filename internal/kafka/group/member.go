package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Identity is who a request claims to be within a group.
type Identity struct {
	Member     string
	Instance   *string // A static member keeps it across its restarts.
	Generation int32
}

// A member is one client in a group. Its exported fields are saved with the group.
type member struct {
	ID       string  `msgpack:"id"`
	Instance *string `msgpack:"instance,omitempty"`
	ClientID string  `msgpack:"client"`
	Host     string  `msgpack:"host"`

	Session    time.Duration `msgpack:"session"`   // It is removed after this much silence.
	Rebalance  time.Duration `msgpack:"rebalance"` // It may take this long to join again.
	Protocols  []protocol    `msgpack:"protocols"` // The one that it prefers comes first.
	Assignment []byte        `msgpack:"assignment"`

	heard time.Time
	// While one of these is set, the member waits for an answer, and so cannot be silent.
	joining chan<- *kmsg.JoinGroupResponse
	syncing chan<- *kmsg.SyncGroupResponse
}

// A protocol is a way to divide the work. Only the members understand its metadata.
type protocol struct {
	Name     string `msgpack:"name"`
	Metadata []byte `msgpack:"metadata"`
}

// newMember copies what it needs, since a request's bytes belong to its connection.
func newMember(from Caller, r *kmsg.JoinGroupRequest) *member {
	m := &member{
		ID: r.MemberID, Instance: r.InstanceID, ClientID: from.ClientID, Host: from.Host,
		Session:   time.Duration(r.SessionTimeoutMillis) * time.Millisecond,
		Rebalance: time.Duration(r.RebalanceTimeoutMillis) * time.Millisecond,
	}
	if m.Rebalance <= 0 { // Version 0 has none.
		m.Rebalance = m.Session
	}
	for _, p := range r.Protocols {
		m.Protocols = append(m.Protocols, protocol{p.Name, bytes.Clone(p.Metadata)})
	}
	return m
}

// size is no less than what the member takes when it is saved.
func (m *member) size() int64 {
	const fixed, perProtocol = 128, 48
	n := fixed + len(m.ID) + len(m.ClientID) + len(m.Host) + len(m.Assignment)
	if m.Instance != nil {
		n += len(*m.Instance)
	}
	for _, p := range m.Protocols {
		n += perProtocol + len(p.Name) + len(p.Metadata)
	}
	return int64(n)
}

func (m *member) metadata(name string) (_ []byte, offered bool) {
	i := slices.IndexFunc(m.Protocols, func(p protocol) bool { return p.Name == name })
	if i < 0 {
		return nil, false
	}
	return m.Protocols[i].Metadata, true
}

func (m *member) offersTheSame(other *member) bool {
	return slices.EqualFunc(m.Protocols, other.Protocols, func(a, b protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (m *member) expired(now time.Time) bool {
	return m.joining == nil && m.syncing == nil && now.Sub(m.heard) >= m.Session
}

// interrupt answers whatever the member is waiting for with an error.
func (m *member) interrupt(now time.Time, code *kerr.Error) {
	if m.joining != nil {
		m.answerJoin(now, refusedJoin(m.ID, code.Code))
	}
	if m.syncing != nil {
		m.answerSync(now, &kmsg.SyncGroupResponse{ErrorCode: code.Code})
	}
}

// answerJoin and answerSync never block: each channel has room for its one answer.
func (m *member) answerJoin(now time.Time, response *kmsg.JoinGroupResponse) {
	m.joining <- response
	m.joining, m.heard = nil, now
}

func (m *member) answerSync(now time.Time, response *kmsg.SyncGroupResponse) {
	m.syncing <- response
	m.syncing, m.heard = nil, now
}

func refusedJoin(memberID string, code int16) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: memberID}
}
