// Package table is one table. It wires a state machine and a commit queue to a role, which says where
// the table's writes go, and has its upkeep as steps that something else schedules.
//
// A Table has no exported field, because package store gives it out under a type of its own.
package table

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/logqueue"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Options are what a table shares with the rest of its store. A follower needs only the first seven.
type Options struct {
	Name   string // It includes the partition, as messages do.
	Env    vfs.Env
	Logger hclog.Logger
	Lines  *logqueue.Queue // Logger goes through it, if it is set.
	Cache  *partition.Cache
	Memory *state.Memory
	// CheckInterval is how long work that time alone makes due may wait.
	CheckInterval time.Duration

	Cleaner *cleaner.Cleaner
	// Reserve is the room set aside on the table's disk.
	Reserve Reserve
	// CheckStore returns vfs.ErrGone once the store has lost its right to the table's directory.
	CheckStore func() error
	// Wake says that a step has work to do. It must not block.
	Wake func(Job)
	// Manual says that the owner runs the steps itself, so that a write must not wait for one.
	Manual bool
	// WindowAfter is that of partition.Options.
	WindowAfter int64
}

// Reserve lets the changes that free space work on a full disk. A storedir.Reserve is one.
type Reserve interface {
	// Lend runs change, and if the disk is full, runs it again with the reserve's room.
	Lend(change func() error) error
	// LendSpare is Lend for a change that may free nothing. It leaves enough for those that do.
	LendSpare(change func() error) error
	// Short reports whether the reserve lacks any of its room.
	Short() bool
	// Cover raises the reserve, so that Lend has room for a change that writes so many bytes.
	Cover(bytes int64)
	// BeginWrite refuses a user's write, or keeps the reserve's room from it until EndWrite.
	BeginWrite() error
	EndWrite()
}

// Table is a handle on one table.
//
// Reads go to its state machine, and are the same for every table. All else goes to its role, which
// is chosen once, at the opening: a local table writes its own log, a follower reads a log that
// another process writes, and a replica copies a Kafka partition.
type Table struct {
	env           vfs.Env
	checkInterval time.Duration
	states        *state.Machine
	role          role
	lifetime      *lifetime
	meters        *meters
	lines         *logqueue.Queue
	subscribers   changes.Subscribers
}

// A role is what differs between the three kinds of table. Table documents the methods.
type role interface {
	writable() error
	mayWrite() bool
	write(context.Context, *commit.Write) error
	claim(context.Context) error
	catchUp(context.Context) error
	status() Status
	atRest() bool
	nextExpiry() int64

	// These run under the table's lifetime, so Close waits for them.
	step(context.Context, Job) (again time.Duration, err error)
	configure(settings.Settings) error
	trimBefore(ctx context.Context, offset int64) error
	compact(context.Context) error
	roll() error
	sync() error
	saveIndex(context.Context) error

	// interrupt ends what the role does of its own accord. close follows once no other method runs,
	// and keep says whether the files will be opened again.
	interrupt()
	close(keep bool) error
}

// Status is a table's health.
type Status struct {
	// Err is why the table refuses writes, or why its background work is failing.
	Err error
	// Replica says that the table copies a Kafka partition, which it trails by Lag offsets.
	Replica bool
	Lag     int64
}

func newTable(opts Options, states *state.Machine, meters *meters, role role) *Table {
	return &Table{env: opts.Env, checkInterval: opts.CheckInterval, states: states, role: role, lifetime: &lifetime{states: states}, meters: meters, lines: cmp.Or(opts.Lines, new(logqueue.Queue))}
}

// Name is the table's name with its partition.
func (t *Table) Name() string { return t.states.Name() }

// Env is the environment that the table runs in.
func (t *Table) Env() vfs.Env { return t.env }

// Logger is the store's logger, which adds the table's name to each line. The caller must hold no lock.
func (t *Table) Logger() hclog.Logger { return logqueue.Direct(t.meters.logger) }

func (t *Table) now() int64 { return t.env.Clock.Now().UnixMilli() }

// States is the table's state machine, through which it is read.
func (t *Table) States() *state.Machine { return t.states }

// Subscribers are the table's running subscriptions.
func (t *Table) Subscribers() *changes.Subscribers { return &t.subscribers }

// Settings returns the table's settings: as they were given, and with defaults.
func (t *Table) Settings() (given, full *settings.Settings) {
	set := t.states.Last().Set
	return &set.Meta.Settings, &set.Settings
}

// Closed returns ErrClosed once closing has begun, and nil before.
func (t *Table) Closed() error { return t.states.Closed() }

// Writable returns why the table takes no change at all, or nil.
func (t *Table) Writable() error { return cmp.Or(t.Closed(), t.role.writable()) }

// MayWrite reports whether a write would be allowed, and would take the table from no other writer.
func (t *Table) MayWrite() bool { return t.role.mayWrite() }

// Write returns once w is durable and visible, or has failed. ctx is heeded until writing starts.
func (t *Table) Write(ctx context.Context, w *commit.Write) error { return t.role.write(ctx, w) }

// Claim makes this process the table's writer, or returns why it is not.
func (t *Table) Claim(ctx context.Context) error {
	if err := t.Writable(); err != nil {
		return err
	}
	return t.role.claim(ctx)
}

// CatchUp returns once reads see all that was committed before the call, on any machine.
func (t *Table) CatchUp(ctx context.Context) error {
	if err := t.Closed(); err != nil {
		return err
	}
	return t.role.catchUp(ctx)
}

// Reach is CatchUp if the table is behind a position, which a reader on another machine may have got.
func (t *Table) Reach(ctx context.Context, p changes.Position) error {
	if !p.Ahead(t.states.Last()) {
		return nil
	}
	return t.role.catchUp(ctx)
}

// Status describes the table's health.
func (t *Table) Status() Status { return t.role.status() }

// Counters returns the table's counters.
func (t *Table) Counters() Counters { return t.meters.counters() }

// Configure durably replaces the settings.
func (t *Table) Configure(s settings.Settings) error {
	return t.change(context.Background(), func(context.Context) error {
		if err := s.Validate(); err != nil {
			return err
		}
		return t.role.configure(s)
	})
}

// TrimBefore expires every record below offset.
func (t *Table) TrimBefore(ctx context.Context, offset int64) error {
	return t.change(ctx, func(ctx context.Context) error { return t.role.trimBefore(ctx, offset) })
}

// Compact does now all that the steps would do in time.
func (t *Table) Compact(ctx context.Context) error { return t.change(ctx, t.role.compact) }

// Roll closes the active segment, unless it is empty.
func (t *Table) Roll() error {
	return t.change(context.Background(), func(context.Context) error { return t.role.roll() })
}

// SaveIndex saves the key index, whether or not that is due.
func (t *Table) SaveIndex() error { return t.change(context.Background(), t.role.saveIndex) }

// Sync makes every write so far durable.
func (t *Table) Sync() error {
	return t.lifetime.run(context.Background(), func(context.Context) error { return t.role.sync() })
}

// change runs work that alters the table's files.
func (t *Table) change(ctx context.Context, work func(context.Context) error) error {
	if err := t.Writable(); err != nil {
		return err
	}
	defer t.lines.AwaitSince(t.lines.Count())
	return t.lifetime.run(ctx, work)
}

// Close ends the table's work, syncs it, and saves the key index if the next opening would otherwise
// replay much. Readers that hold a state may finish with it.
func (t *Table) Close() error { return t.close(true) }

// Abandon is Close for a table whose files are about to be removed.
func (t *Table) Abandon() error { return t.close(false) }

func (t *Table) close(keep bool) error {
	t.states.BeginClose()
	t.role.interrupt()
	return t.lifetime.end(func() error { return t.role.close(keep) })
}
