// Package group coordinates consumer groups by Kafka's classic protocol, and keeps their commits in a
// table of the store.
//
// An error that wraps a *kerr.Error is the answer to a client. Any other is a failure of the store.
package group

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
)

// Caller is the client behind a request.
type Caller struct {
	// User is who has authenticated, or "". A group that a user makes is closed to other users, unless
	// they have AnyGroup.
	User     string
	AnyGroup bool

	ClientID, Host string
}

func (c Caller) mayUse(g *group) bool { return c.AnyGroup || g.Owner == "" || g.Owner == c.User }

// Coordinator is all the groups of a store, which must have no other.
//
// It gives each group's state machine a lock, the time and a place in the ledger. A group is saved
// whenever it comes to rest, so its members carry on after a restart without a rebalance. The
// Coordinator starts no goroutine: its owner calls Tick and Sweep.
type Coordinator struct {
	env    vfs.Env
	logger hclog.Logger
	ledger ledger
	quota  quota

	mu     sync.Mutex // It is taken after an entry's lock, and held across I/O only for the loading.
	groups map[string]*entry
}

// An entry is a group under its lock.
//
// A commit holds the lock shared, from its check until it is durable. So commits share their syncs,
// and yet none lands after the rebalance that would have made it stale.
type entry struct {
	name   string
	stored atomic.Bool // The ledger has the group, as it must before it has a commit.

	mu sync.RWMutex
	*group
}

// New returns the coordinator of a writable store. It reads nothing until it is first used.
func New(store *manager.Manager, logger hclog.Logger) *Coordinator {
	return &Coordinator{env: store.Options().Env, logger: logger, ledger: ledger{store}, quota: quota{limits: defaultLimits}}
}

func (c *Coordinator) loadLocked() error {
	if c.groups != nil {
		return nil
	}
	saved := map[string]snapshot{}
	err := c.ledger.read(func(s *state.State) error {
		return scan(s, groupPrefix, func(name string, s snapshot) { saved[name] = s })
	})
	if err != nil {
		return err
	}
	c.groups = make(map[string]*entry, len(saved))
	for name, s := range saved {
		c.groups[name] = &entry{name: name, group: restore(s, &c.quota, c.env.Clock.Now())}
		c.groups[name].stored.Store(true)
	}
	return nil
}

func (c *Coordinator) all() ([]*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.loadLocked()
	return slices.Collect(maps.Values(c.groups)), err
}

// An access is what a request needs of its group.
type access struct {
	shared  bool  // It leaves the state machine as it is.
	missing error // This is the answer if there is no such group. With nil, the group is made.
}

func (c *Coordinator) lookUp(from Caller, name string, missing error) (*entry, error) {
	if len(name) > maxNameBytes {
		return nil, fmt.Errorf("%w: a group's name may have %d bytes", kerr.InvalidGroupID, maxNameBytes)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.loadLocked()
	switch e := c.groups[name]; {
	case err != nil || e != nil:
		return e, err
	case missing != nil:
		return nil, missing
	case len(c.groups) >= c.quota.groups:
		return nil, fmt.Errorf("%w: a store may have %d groups; delete some", kerr.GroupMaxSizeReached, c.quota.groups)
	}
	c.groups[name] = &entry{name: name, group: restore(snapshot{Owner: from.User}, &c.quota, c.env.Clock.Now())}
	return c.groups[name], nil
}

// errRemoved says that a group went between its lookup and its locking.
var errRemoved = errors.New("the group has been removed")

// with runs step on a group that the caller may use.
func (c *Coordinator) with(from Caller, name string, how access, step func(*entry, time.Time) error) error {
	for {
		e, err := c.lookUp(from, name, how.missing)
		if err != nil {
			return err
		}
		err = c.locked(e, how.shared, func(now time.Time) error {
			if !from.mayUse(e.group) {
				return fmt.Errorf("%w: the group belongs to another user; choose another group.id", kerr.GroupAuthorizationFailed)
			}
			return step(e, now)
		})
		if !errors.Is(err, errRemoved) {
			return err
		}
	}
}

// locked runs step under an entry's lock, and saves the group if that has brought it to rest.
func (c *Coordinator) locked(e *entry, shared bool, step func(now time.Time) error) error {
	if shared {
		e.mu.RLock()
		defer e.mu.RUnlock()
	} else {
		e.mu.Lock()
		defer e.mu.Unlock()
		defer c.saveIfDue(e)
	}
	if e.phase == dead {
		return errRemoved
	}
	return step(c.env.Clock.Now())
}

// saveIfDue only logs a failure, so that consumers go on reading when the disk is full. An outdated
// snapshot costs a rebalance after the next restart.
func (c *Coordinator) saveIfDue(e *entry) {
	if !e.unsaved {
		return
	}
	e.unsaved = false
	record, err := encode(groupKey(e.name), e.durable())
	if err == nil {
		err = c.ledger.write(record)
	}
	if err != nil {
		c.logger.Warn("a group's members were not saved, so they will rebalance after a restart", "group", e.name, "error", err)
		return
	}
	e.stored.Store(true)
}

// ofMember is the access of a request that only a member can make.
var ofMember = access{missing: kerr.UnknownMemberID}

// Join returns a channel that gets one answer, once the group's next generation begins or sooner.
func (c *Coordinator) Join(from Caller, r *kmsg.JoinGroupRequest) (<-chan *kmsg.JoinGroupResponse, error) {
	if r.Group == "" {
		return nil, fmt.Errorf("%w: set group.id", kerr.InvalidGroupID)
	}
	if err := checkJoin(r); err != nil {
		return nil, err
	}
	how, prefix := ofMember, from.ClientID
	if r.MemberID == "" {
		how = access{}
	}
	if r.InstanceID != nil {
		prefix = *r.InstanceID // Some assignors sort by id, and some clients look for this.
	}
	id := fmt.Sprintf("%.*s-%016x%016x", maxNameBytes, prefix, c.env.Rand(), c.env.Rand())
	answer := make(chan *kmsg.JoinGroupResponse, 1)
	return answer, c.with(from, r.Group, how, func(e *entry, now time.Time) error { return e.join(now, from, r, id, answer) })
}

// Sync returns a channel that gets one answer, once the leader has sent the assignments or sooner.
func (c *Coordinator) Sync(from Caller, r *kmsg.SyncGroupRequest) (<-chan *kmsg.SyncGroupResponse, error) {
	answer := make(chan *kmsg.SyncGroupResponse, 1)
	return answer, c.with(from, r.Group, ofMember, func(e *entry, now time.Time) error { return e.sync(now, r, answer) })
}

// Heartbeat renews a member's session.
func (c *Coordinator) Heartbeat(from Caller, name string, who Identity) error {
	return c.with(from, name, ofMember, func(e *entry, now time.Time) error { return e.heartbeat(now, who) })
}

// Leave removes a member, whatever its generation.
func (c *Coordinator) Leave(from Caller, name string, who Identity) error {
	return c.with(from, name, ofMember, func(e *entry, now time.Time) error { return e.leave(now, who.Member, who.Instance) })
}

// Describe calls a group that does not exist dead, as Kafka does.
func (c *Coordinator) Describe(from Caller, name string) (kmsg.DescribeGroupsResponseGroup, error) {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.Group = name
	err := c.with(from, name, access{shared: true, missing: kerr.GroupIDNotFound}, func(e *entry, _ time.Time) error {
		e.describe(&d)
		return nil
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		d.State, err = string(dead), nil
	}
	return d, err
}

// List returns the groups that the caller may use, by name.
func (c *Coordinator) List(from Caller) (list []kmsg.ListGroupsResponseGroup, _ error) {
	entries, err := c.all()
	for _, e := range entries {
		e.mu.RLock()
		if e.phase != dead && from.mayUse(e.group) {
			list = append(list, kmsg.ListGroupsResponseGroup{Group: e.name, ProtocolType: e.ProtocolType, GroupState: string(e.phase), GroupType: "classic"})
		}
		e.mu.RUnlock()
	}
	slices.SortFunc(list, func(a, b kmsg.ListGroupsResponseGroup) int { return strings.Compare(a.Group, b.Group) })
	return list, err
}

// Tick ends the sessions and the rebalances whose time is up. They overrun by as long as it is not called.
func (c *Coordinator) Tick() {
	c.mu.Lock()
	entries := slices.Collect(maps.Values(c.groups))
	c.mu.Unlock()
	for _, e := range entries {
		e.mu.RLock()
		due := e.due(c.env.Clock.Now())
		e.mu.RUnlock()
		if due {
			_ = c.locked(e, false, func(now time.Time) error { e.tick(now); return nil }) // A removed group needs nothing.
		}
	}
}
