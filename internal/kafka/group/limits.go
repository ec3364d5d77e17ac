package group

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// The limits that docs/serve.md states.
const (
	maxNameBytes = 1024 // of a group, an instance, a protocol or its type
	maxProtocols = 16   // that one member offers

	// MaxCommitMetadata bounds the text that a client stores with a commit.
	MaxCommitMetadata = 4096

	minSession = 6 * time.Second
	maxSession = 30 * time.Minute
)

// limits are those that tests lower.
type limits struct {
	groups      int
	each, total load
	// gather is how long a group that was empty waits for more members. Of those that start together,
	// the first would otherwise begin on every partition, only to give most of them up.
	gather time.Duration
}

// A load is what members take: their number, and the bytes of their names, metadata and assignments.
type load struct{ members, bytes int64 }

var defaultLimits = limits{
	groups: 10_000,
	gather: 500 * time.Millisecond,
	each:   load{members: 1000, bytes: 8 << 20}, // A group is saved as one batch.
	total:  load{members: 10_000, bytes: 64 << 20},
}

// A quota is the limits, and the load of all groups together. Groups that grow at the same instant
// may each pass the total by one request.
type quota struct {
	limits
	members, bytes atomic.Int64
}

// check returns why a group may not grow.
func (q *quota) check(group, more load) error {
	switch {
	case more.members > 0 && group.members+more.members > q.each.members:
		return fmt.Errorf("%w: a group may have %d members", kerr.GroupMaxSizeReached, q.each.members)
	case more.members > 0 && q.members.Load()+more.members > q.total.members:
		return fmt.Errorf("%w: all groups together may have %d members", kerr.GroupMaxSizeReached, q.total.members)
	case more.bytes > 0 && group.bytes+more.bytes > q.each.bytes:
		return fmt.Errorf("%w: a group may have %d bytes of metadata and assignments", kerr.GroupMaxSizeReached, q.each.bytes)
	case more.bytes > 0 && q.bytes.Load()+more.bytes > q.total.bytes:
		return fmt.Errorf("%w: all groups together may have %d bytes of metadata and assignments", kerr.GroupMaxSizeReached, q.total.bytes)
	}
	return nil
}

// add counts a change in a group's load.
func (q *quota) add(group *load, more load) {
	group.members, group.bytes = group.members+more.members, group.bytes+more.bytes
	q.members.Add(more.members)
	q.bytes.Add(more.bytes)
}
