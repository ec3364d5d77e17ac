// Package table is one table: a log, the state that its records make, the queue through which
// writes reach it, and its upkeep as steps that something else schedules.
//
// A Table has no exported field, because package store gives it out under a type of its own.
package table

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Options are what a table shares with the rest of its store. All are required for writing; a
// table that only follows needs Name, Env, Logger and Cache.
type Options struct {
	Name    string // with its partition, as in messages
	Env     vfs.Env
	Logger  hclog.Logger
	Cache   *partition.Cache
	Cleaner *cleaner.Cleaner

	// WithRoom runs a change that must work on a full disk, and again with room if that failed.
	WithRoom func(change func() error) error
	// Admit, if set, comes before a write, and refuses it or keeps WithRoom's room from it until done.
	Admit func() (done func(), err error)
	// Wake says that a step has work to do. It must not block.
	Wake func(Job)

	// Remote, if set, is where the table's log really is. The local one is then its replica.
	Remote Remote
}

// Job names a kind of background work.
type Job int

// The jobs, each of which is a method of Table.
const (
	JobFlush Job = iota
	JobTidy
	JobSnapshot
	JobClean
	JobRetain
	jobCount
)

// Table is a handle over a commit queue, a published state and their upkeep. Its locks are taken
// in the order of their fields, and before those of its log.
type Table struct {
	opts   Options
	source partition.Source
	log    *partition.Log // the source, if the table is writable; else nil

	closing atomic.Bool     // set just before life ends; cheaper to ask, for each record read
	life    context.Context // ends when closing begins
	cancel  context.CancelFunc
	jobs    sync.RWMutex // upkeep holds it shared, so that Close can wait

	cleaning chan struct{} // holds a token during a cleaning; a channel, so that waiting can be given up
	erasedAt atomic.Int64  // when the oldest erasure that is still in the files was applied; 0 if none is

	snapshotMu    sync.Mutex
	pruned        bool        // no unused snapshot is left
	snapshotAsked atomic.Bool // a write has woken the job, so the next need not

	queue     queue
	writeMu   sync.Mutex // held from checking a group's expectations until it is applied
	sink      Sink
	producers producers

	stateMu  sync.Mutex // held to apply records and to publish, never across a sync
	state    atomic.Pointer[State]
	applier  partition.Reader
	waiters  waiters
	sleepers sleepers
	follow   followState

	withheld atomic.Bool // a replica's state stays as it is, whatever its log gets

	meters meters
}

// Open opens the table in dir for writing.
func Open(dir string, opts Options) (*Table, error) {
	t := newTable(opts)
	log, err := partition.Open(dir, partition.Options{
		Env: opts.Env, Logger: opts.Logger, SuppliedLineage: opts.Remote != nil,
		OnUnflushed: func() { opts.Wake(JobFlush) },
		OnGarbage:   func() { opts.Wake(JobTidy) },
		OnRoll:      func() { opts.Wake(JobRetain) },
		OnSync:      t.meters.syncs.observe,
		Rehearsal:   t.rehearsal,
	})
	if err != nil {
		return nil, err
	}
	t.source, t.log, t.sink = log, log, &localSink{table: t}
	if opts.Remote != nil {
		t.sink = opts.Remote
	}
	return t.start()
}

// Follow returns a read-only table over a log that another process may be writing. It owns source.
func Follow(source partition.Source, opts Options) (*Table, error) {
	t := newTable(opts)
	t.source = source
	t, err := t.start()
	if err == nil && t.Last().Set.Meta.Replica.Fill != partition.Whole {
		err = fmt.Errorf("the replica of table %s has yet to catch up with its topic; open it with the cluster's brokers", opts.Name)
		return nil, errors.Join(err, t.Close())
	}
	return t, err
}

func newTable(opts Options) *Table {
	t := &Table{opts: opts, cleaning: make(chan struct{}, 1)}
	t.waiters.poller = make(chan struct{}, 1)
	t.life, t.cancel = context.WithCancel(context.Background())
	return t
}

func (t *Table) start() (*Table, error) {
	if err := t.load(); err != nil {
		t.beginClosing()
		return nil, errors.Join(err, t.source.Close())
	}
	return t, nil
}

// Name is the table's name with its partition.
func (t *Table) Name() string { return t.opts.Name }

// Env is the environment that the table runs in.
func (t *Table) Env() vfs.Env { return t.opts.Env }

func (t *Table) now() int64 { return t.opts.Env.Clock.Now().UnixMilli() }

// Log returns the local log, or nil if the table is read-only.
func (t *Table) Log() *partition.Log { return t.log }

// Remote returns what Options.Remote was.
func (t *Table) Remote() Remote { return t.opts.Remote }

// MayWrite reports whether a write would be allowed, and would take the table from no other writer.
func (t *Table) MayWrite() bool {
	return t.log != nil && (t.opts.Remote == nil || t.opts.Remote.Claimed())
}

// Settings returns the table's settings: as they were given, and with defaults.
func (t *Table) Settings() (given, full *settings.Settings) {
	set := t.state.Load().Set
	return &set.Meta.Settings, &set.Settings
}

// Closed returns ErrClosed once closing has begun, and nil before.
func (t *Table) Closed() error {
	if !t.closing.Load() {
		return nil
	}
	return t.errClosed()
}

func (t *Table) errClosed() error {
	return fmt.Errorf("%w: table %s was dropped or its store was closed", errs.ErrClosed, t.opts.Name)
}

// Writable returns why the table takes no change at all, or nil.
func (t *Table) Writable() error {
	if err := t.Closed(); err != nil || t.log != nil {
		return err
	}
	return fmt.Errorf("%w: table %s is in a store that was opened with ReadOnly", errs.ErrReadOnly, t.opts.Name)
}

// upkeep runs work that Close waits for. Its context ends with ctx or when closing begins.
func (t *Table) upkeep(ctx context.Context, work func(context.Context) error) error {
	t.jobs.RLock()
	defer t.jobs.RUnlock()
	if err := errors.Join(t.Writable(), ctx.Err()); err != nil {
		return err
	}
	inner := t.life
	if ctx.Done() != nil {
		var cancel context.CancelFunc
		inner, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.life, cancel)()
	}
	err := work(inner)
	if errors.Is(err, context.Canceled) && !errors.Is(ctx.Err(), context.Canceled) {
		return t.Closed()
	}
	return err
}

// Close ends the table's work, syncs it, and saves a snapshot if the next opening would otherwise
// replay much. Readers that hold a state may finish with it.
func (t *Table) Close() error { return t.close(true) }

// Abandon is Close for a table whose files are about to be removed.
func (t *Table) Abandon() error { return t.close(false) }

// beginClosing sets the flag first, so that whoever is woken by the end of life finds it.
func (t *Table) beginClosing() {
	t.closing.Store(true)
	t.cancel()
}

func (t *Table) close(keep bool) error {
	t.beginClosing()
	if t.opts.Remote != nil {
		t.opts.Remote.Close()
	}
	t.jobs.Lock()
	defer t.jobs.Unlock()
	t.awaitGroup() // Later ones see that it is closing.
	if t.state.Load().closed {
		return nil
	}
	if keep && t.log != nil && t.log.Err() == nil && t.snapshotDue(closingTail) {
		if err := t.snapshot(context.Background()); err != nil {
			t.opts.Logger.Warn("no snapshot was saved, so the next opening will be slower", "error", err)
		}
	}

	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	last := *t.state.Load()
	last.closed = true
	t.state.Store(&last)
	last.Release()
	if keep && t.log != nil {
		t.prune() // No job is left to hold snapshotMu.
	}
	return t.source.Close()
}
