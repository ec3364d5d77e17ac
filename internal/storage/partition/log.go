// Package partition is one log in Kafka's format: appends, rolls, retention, swaps and recovery.
// It knows offsets and bytes, and nothing of the state that keys make.
package partition

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Options are what a Log needs from its owner. Only Env and Logger are required.
type Options struct {
	Env    vfs.Env
	Logger hclog.Logger

	// SuppliedLineage leaves the lineage to the owner's commits, and syncs by interval, as a replica needs.
	SuppliedLineage bool

	// These tell of work for Flush, for Sweep and for the cleaner, and of a sync. None may block.
	OnUnflushed, OnGarbage, OnRoll func()
	OnSync                         func(took time.Duration)

	// Rehearsal is given a batch that is written, and not yet durable or visible. It returns what to
	// do while the disk works on it, or nil.
	Rehearsal func(Entry) func()
}

// Log is a partition open for writing. Its locks are taken in the order of their fields.
type Log struct {
	Options
	fs  vfs.FS
	dir string

	set     atomic.Pointer[Set] // replaced under metaMu; nil after Close
	end     atomic.Int64        // stored under appendMu
	stopped atomic.Pointer[error]

	sweepMu sync.Mutex // held across a Sweep, so that its removals are done before the next, or a Refill

	appendMu  sync.Mutex
	file      vfs.File // of the active segment, which owns it
	active    *segment.Segment
	tail      segment.Tracker
	allocated int64 // the file may reach this far, with zeros beyond the tail
	appended  int64 // bytes since opening
	unsynced  int64 // records
	buf       []byte
	ownEpoch  bool // the lineage's last epoch is ours, and nothing in it was taken back
	torn      bool // recovery has yet to cut the tail, for want of room
	writer    io.Closer

	// Since when a write has waited for its sync, and for a checkpoint; nil if none does.
	unsyncedSince, uncheckedSince atomic.Pointer[time.Time]
	backlog                       atomic.Pointer[backlog]

	syncMu sync.Mutex      // held across a sync of the active segment
	synced segment.Tracker // what the last sync covered
	saved  segment.Summary // what the index files hold
	// syncedEnd is the log's end at the last sync.
	syncedEnd int64

	metaMu  sync.Mutex
	retired []*segment.Segment // out of the set, and perhaps still read
	staging bool               // a Rewrite is writing the next generation's files
	untidy  atomic.Bool        // Sweep has work

	pointMu   sync.Mutex
	point     Point
	pointFile vfs.File
}

// Create makes a new log in dir, which must exist and hold meta's closed segments, if any.
func Create(env vfs.Env, dir string, meta *Meta) error {
	if err := vfs.WriteFile(env.FS, logPath(dir, meta.Active), nil); err != nil {
		return err
	}
	point := &Point{Instance: meta.Instance, MetaVersion: meta.Version, Base: meta.Active, End: meta.Active}
	if err := WritePoint(env.FS, dir, point); err != nil {
		return err
	}
	return WriteMeta(env.FS, dir, meta)
}

// WasWritten reports whether the segments among files, which are in dir, ever took a record. It is
// false for what a crash leaves of Create, so that may be run again.
func WasWritten(fsys vfs.FS, dir string, files []string) (bool, error) {
	for _, file := range files {
		if name, ok := segment.ParseName(file); ok {
			if info, err := fsys.Stat(filepath.Join(dir, file)); err != nil || info.Size > 0 || name.Base > 0 {
				return err == nil, err
			}
		}
	}
	return false, nil
}

func logPath(dir string, base int64) string {
	return filepath.Join(dir, segment.Name{Base: base, Ext: segment.LogExt}.String())
}

// Path returns the plain name of the segment with the given base offset.
func (l *Log) Path(base int64) string { return logPath(l.dir, base) }

// Pin implements Source.
func (l *Log) Pin() (View, error) {
	for {
		end, set := l.end.Load(), l.set.Load()
		if set == nil {
			return View{}, l.errClosed()
		}
		if set.refs.TryAcquire() {
			return View{set, max(end, set.Meta.Active, set.Meta.Start)}, nil
		}
	}
}

// Refresh implements Source: no other process writes to a Log.
func (l *Log) Refresh() (bool, error) { return false, nil }

// Current reports whether set is the latest.
func (l *Log) Current(set *Set) bool { return l.set.Load() == set }

// End is the offset after the last append.
func (l *Log) End() int64 { return l.end.Load() }

// Err returns why the log refuses changes, or nil.
func (l *Log) Err() error {
	if err := l.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// stop makes the log refuse every later change, because cause, unless it is nil, leaves unknown
// what the disk holds. It returns the error for the call that met cause.
func (l *Log) stop(cause error) error {
	if cause == nil {
		return nil
	}
	// Later calls write nothing, so their error must not match ErrOutcomeUnknown.
	refusal := fmt.Errorf("%w: %s refuses writes since a failure (%s); check the disk, then reopen the store",
		errs.ErrReadOnly, l.dir, cause.Error())
	if l.stopped.CompareAndSwap(nil, &refusal) {
		l.Logger.Error("the table refuses writes until it is reopened", "error", cause)
	}
	if errors.Is(cause, errs.ErrOutcomeUnknown) {
		return cause
	}
	return fmt.Errorf("%w: %w; check the disk, then reopen the store", errs.ErrOutcomeUnknown, cause)
}

func (l *Log) errClosed() error { return fmt.Errorf("%w: %s is no longer open", errs.ErrClosed, l.dir) }

// Commit is the only way that metadata changes. edit gets a copy, and must leave the segments alone.
func (l *Log) Commit(edit func(*Meta)) error {
	l.metaMu.Lock()
	defer l.metaMu.Unlock()
	if err := l.commit(edit); err != nil || l.Err() == nil {
		return err
	}
	// The point may not have moved, and then followers do not learn of the commit until a reopening.
	return fmt.Errorf("%w: %s", errs.ErrOutcomeUnknown, l.Err().Error())
}

// commit needs metaMu. added are the segments that edit lists anew; the caller keeps its hold.
func (l *Log) commit(edit func(*Meta), added ...*segment.Segment) error {
	if err := l.Err(); err != nil {
		return err
	}
	old := l.set.Load()
	meta := old.Meta.Clone()
	edit(meta)
	meta.Version++
	if err := WriteMeta(l.fs, l.dir, meta); errors.Is(err, errs.ErrOutcomeUnknown) {
		return l.stop(err)
	} else if err != nil {
		return err
	}

	segments := slices.Clone(added)
	for _, seg := range old.Segments {
		// One that a roll has opened anew is retired too: its readers keep the file open.
		reopened := slices.ContainsFunc(added, func(s *segment.Segment) bool { return s.Base == seg.Base })
		if reopened || !meta.Lists(seg.Base, seg.Generation) {
			l.retired = append(l.retired, seg)
			l.untidy.Store(true)
		} else {
			segments = append(segments, seg)
		}
	}
	slices.SortFunc(segments, func(a, b *segment.Segment) int { return cmp.Compare(a.Base, b.Base) })
	l.install(meta, segments)
	old.Release()
	// The commit stands even if this fails; that stops the log, and the next call says so.
	_ = l.movePoint(func(p *Point) { p.MetaVersion = meta.Version })
	return nil
}

func (l *Log) install(meta *Meta, segments []*segment.Segment) {
	set := NewSet(l.dir, meta, segments)
	set.garbage = l.OnGarbage
	l.set.Store(set)
}

// Close syncs, leaves the files as Kafka would, and lets go of them. Pinned views stay readable.
func (l *Log) Close() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	set := l.set.Load()
	if set == nil {
		return nil
	}
	err := l.Err()
	if err != nil && l.unsyncedSince.Load() == nil {
		err = nil // No acknowledged write is in doubt.
	} else if err == nil && !l.torn {
		err = l.finishActive()
	}

	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.metaMu.Lock()
	defer l.metaMu.Unlock()
	l.set.Store(nil)
	set.Release()
	if l.Err() == nil {
		l.report(l.sweep(set.Meta)) // With nothing mapped, Windows allows what it refused before.
	}
	closed := l.errClosed()
	l.stopped.Store(&closed)
	for _, c := range []io.Closer{l.pointFile, l.writer} {
		if c != nil {
			_ = c.Close() // Neither holds anything unsynced that matters.
		}
	}
	return err
}

// finishActive needs appendMu.
func (l *Log) finishActive() error {
	if err := l.syncTail(); err != nil {
		return err
	}
	if err := l.cutZeros(); err != nil {
		return err
	}
	if l.uncheckedSince.Load() == nil {
		return nil
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	return l.checkpoint(true)
}

// report logs a failure that costs time or space, and no data.
func (l *Log) report(err error) {
	if err != nil {
		l.Logger.Warn("housekeeping failed, and will be tried again", "error", err)
	}
}

func notify(hook func()) {
	if hook != nil {
		hook()
	}
}
