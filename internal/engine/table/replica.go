package table

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Remote is a log that lives elsewhere, such as a Kafka partition. Writes go to it, and come back
// through a Feed like everyone else's.
type Remote interface {
	commit.Sink
	// Start returns once the table can be read. The Remote keeps it up to date through feed from then on.
	Start(feed *Feed) error
	// Claim makes this process the log's writer, and Claimed reports whether it is.
	Claim(ctx context.Context) error
	Claimed() bool
	// CatchUp returns once the state has all that was committed before the call.
	CatchUp(ctx context.Context) error
	Configure(s settings.Settings) error
	TrimBefore(ctx context.Context, offset int64) error
	// Status returns how many offsets the replica is behind, and why it cannot follow, if it cannot.
	Status() (lag int64, err error)
	// Close returns once nothing uses the feed any more.
	Close()
}

// replica is the role of a table whose local log copies a Remote, under the same offsets. It cleans
// that copy itself, and leaves retention to the Remote.
type replica struct {
	*writer
	remote Remote
}

// OpenReplica opens the table in dir as a copy of remote, which it starts and owns.
func OpenReplica(dir string, remote Remote, opts Options) (*Table, error) {
	w, err := openWriter(dir, opts, true)
	if err != nil {
		return nil, err
	}
	w.queue = commit.NewQueue(w.states, &w.producers, remote)
	w.reaper = newReaper(w, remote.Claimed)
	t := newTable(opts, w.states, w.meters, replica{w, remote})
	if err := remote.Start(&Feed{w}); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (r replica) mayWrite() bool                      { return r.remote.Claimed() }
func (r replica) claim(ctx context.Context) error     { return r.remote.Claim(ctx) }
func (r replica) catchUp(ctx context.Context) error   { return r.remote.CatchUp(ctx) }
func (r replica) configure(s settings.Settings) error { return r.remote.Configure(s) }
func (r replica) interrupt()                          { r.remote.Close() }

func (r replica) trimBefore(ctx context.Context, offset int64) error {
	return r.remote.TrimBefore(ctx, offset)
}

func (r replica) status() Status {
	lag, err := r.remote.Status()
	return Status{Err: r.err(err), Replica: true, Lag: lag}
}

func (r replica) compact(ctx context.Context) error {
	if err := r.opts.Reserve.LendSpare(r.log.Roll); err != nil {
		return err
	}
	return r.compaction.cleanAll(ctx)
}
