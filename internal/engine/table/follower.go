package table

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// follower is the role of a table whose log another process writes. It changes nothing.
type follower struct {
	table  *Table
	source partition.Source
	gone   func() bool
}

// Follow returns a read-only table over source, which it owns. After a failure to read, gone tells
// whether the writer has dropped the table, which closes it.
func Follow(source partition.Source, gone func() bool, opts Options) (*Table, error) {
	f := &follower{source: source, gone: gone}
	states, err := state.Load(source, state.Options{
		Name: opts.Name, Env: opts.Env, Logger: opts.Logger, Cache: opts.Cache, Memory: opts.Memory, Poll: f.poll, OnIndexDue: func() {},
	})
	if err != nil {
		return nil, errors.Join(err, source.Close())
	}
	f.table = newTable(opts, states, &meters{logger: opts.Logger}, f)
	if states.Last().Set.Meta.Replica.Fill != logmeta.Complete {
		err = fmt.Errorf("the replica of table %s has yet to catch up with its topic; open it with the cluster's brokers", opts.Name)
		return nil, errors.Join(err, f.table.Close())
	}
	return f.table, nil
}

// poll applies what the writer has written.
func (f *follower) poll() error {
	t := f.table
	err := t.states.CatchUp()
	// Another reader may have found the table dropped meanwhile, and begun to close it.
	if err != nil && t.Closed() != nil {
		return t.Closed()
	}
	if err != nil && f.gone() {
		_ = t.Close() // A follower has nothing to lose.
		return t.Closed()
	}
	t.meters.noteOutcome(JobRetain, err)
	return err
}

func (f *follower) writable() error {
	return fmt.Errorf("%w: table %s is in a store that was opened with ReadOnly", errs.ErrReadOnly, f.table.Name())
}

func (f *follower) write(context.Context, *commit.Write) error { return f.table.Writable() }
func (f *follower) claim(context.Context) error                { return f.writable() }
func (f *follower) configure(settings.Settings) error          { return f.writable() }
func (f *follower) trimBefore(context.Context, int64) error    { return f.writable() }
func (f *follower) compact(context.Context) error              { return f.writable() }
func (f *follower) roll() error                                { return f.writable() }
func (f *follower) saveIndex(context.Context) error            { return f.writable() }

// Every read polls first, so there is nothing to catch up with, and there is nothing to sync.
func (f *follower) catchUp(context.Context) error { return nil }
func (f *follower) sync() error                   { return nil }

func (f *follower) step(context.Context, Job) (time.Duration, error) { return 0, nil }

func (f *follower) mayWrite() bool    { return false }
func (f *follower) atRest() bool      { return true }
func (f *follower) nextExpiry() int64 { return math.MaxInt64 }

func (f *follower) status() Status {
	return Status{Err: errors.Join(f.table.meters.failure(), retentionHeldBack(f.table.states.Last(), f.table.now()))}
}
func (f *follower) interrupt() {}

func (f *follower) close(bool) error {
	f.table.states.Close()
	return f.source.Close()
}
