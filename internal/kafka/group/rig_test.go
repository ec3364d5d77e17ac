package group

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

const (
	session   = 10 * time.Second
	rebalance = time.Minute
)

var nobody = Identity{Generation: -1}

// A rig is a coordinator on a simulated disk and clock. Every call returns at once.
type rig struct {
	*Coordinator
	t     testing.TB
	disk  *simfs.Disk
	store *manager.Manager
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, disk: simfs.New(1)}
	r.disk.ActLikeWindows() // or each active segment's mapping would be allocated in full
	r.open()
	t.Cleanup(func() { _ = r.store.Close() })
	return r
}

func (r *rig) open() {
	var err error
	r.store, err = manager.Open("/store", manager.Options{Env: r.disk.Start().Env(), Manual: true})
	require.NoError(r.t, err)
	r.Coordinator = New(r.store, hclog.NewNullLogger())
	r.quota.gather = 0
}

func (r *rig) powerCut() {
	r.disk = r.disk.SyncedOnly(r.env.Rand())
	require.NoError(r.t, r.store.Close())
	r.open()
}

func (r *rig) pass(d time.Duration) {
	r.disk.Clock().Advance(d)
	r.Tick()
}

func (r *rig) state() string {
	d, err := r.Describe(Caller{}, "g")
	require.NoError(r.t, err)
	return d.State
}

// at returns a commit for a table, which it makes if need be.
func (r *rig) at(table string, offset int64) []Commit {
	t, err := r.store.Partition(manifest.Key{Name: table}, nil)
	require.NoError(r.t, err)
	return []Commit{{Group: "g", Topic: table, Table: t.States().Last().Set.Meta.ID, Offset: offset}}
}

func (r *rig) commits() []Commit {
	commits, err := r.AllCommitted(Caller{}, "g")
	require.NoError(r.t, err)
	return commits
}

// A client is a member of group g, as it sees itself.
type client struct {
	*rig
	Identity
	version   int16
	protocols []string
	metadata  string

	joining <-chan *kmsg.JoinGroupResponse
	syncing <-chan *kmsg.SyncGroupResponse
	joined  *kmsg.JoinGroupResponse
}

func (r *rig) client() *client { return &client{rig: r, version: 3, protocols: []string{"range"}} }

func (r *rig) static(instance string) *client {
	c := r.client()
	c.version, c.Instance = 5, &instance
	return c
}

func (c *client) join() (err error) {
	r := &kmsg.JoinGroupRequest{
		Version: c.version, Group: "g", MemberID: c.Member, InstanceID: c.Instance, ProtocolType: "consumer",
		SessionTimeoutMillis: int32(session.Milliseconds()), RebalanceTimeoutMillis: int32(rebalance.Milliseconds()),
	}
	for _, name := range c.protocols {
		r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(c.metadata)})
	}
	c.joining, err = c.Join(Caller{}, r)
	return err
}

var errWaiting = errors.New("there is no answer yet")

func (c *client) joinAnswer() error {
	select {
	case c.joined = <-c.joining:
		c.Member, c.Generation = c.joined.MemberID, c.joined.Generation
		return kerr.ErrorForCode(c.joined.ErrorCode)
	default:
		return errWaiting
	}
}

// sync, in a leader, assigns each member its own id.
func (c *client) sync() (err error) {
	r := &kmsg.SyncGroupRequest{Group: "g", MemberID: c.Member, InstanceID: c.Instance, Generation: c.Generation}
	for _, m := range c.joined.Members {
		r.GroupAssignment = append(r.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(m.MemberID)})
	}
	c.syncing, err = c.Sync(Caller{}, r)
	return err
}

func (c *client) syncAnswer() (string, error) {
	select {
	case answer := <-c.syncing:
		return string(answer.MemberAssignment), kerr.ErrorForCode(answer.ErrorCode)
	default:
		return "", errWaiting
	}
}

func (c *client) beat() error  { return c.Heartbeat(Caller{}, "g", c.Identity) }
func (c *client) leave() error { return c.Leave(Caller{}, "g", c.Identity) }

func (c *client) commit(offset int64) error {
	return c.Commit(Caller{}, "g", c.Identity, c.at("t", offset))
}

// settle takes the clients, which must be all the members, through one rebalance. Newcomers go first.
func (r *rig) settle(clients ...*client) {
	r.t.Helper()
	for _, step := range []func(*client) error{(*client).join, (*client).joinAnswer, (*client).sync} {
		for _, c := range clients {
			require.NoError(r.t, step(c))
		}
	}
	for _, c := range clients {
		assignment, err := c.syncAnswer()
		require.NoError(r.t, err)
		require.Equal(r.t, c.Member, assignment)
	}
	require.Equal(r.t, "Stable", r.state())
}

// pair returns the leader and the other member of a stable group.
func (r *rig) pair(leader, other *client) (*client, *client) {
	r.settle(leader)
	r.settle(other, leader)
	return leader, other
}
