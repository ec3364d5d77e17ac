// Package partition is one log in Kafka's format: appends, rolls, retention, swaps and recovery.
// It knows offsets and bytes, and nothing of the state that keys make.
package partition

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// The names of a log's own files, beside those of packages segment and logmeta.
const (
	WriterFile = "foldlog.writer" // It is locked while the log is being written.
	TornPrefix = "foldlog.torn."  // The offset and the time at which a tail was set aside follow.
)

// Options are what a Log needs from its owner. Only Env and Logger are required.
type Options struct {
	Env    vfs.Env
	Logger hclog.Logger

	// Replica says that the log copies another. It then starts no epochs of its own, and syncs by
	// interval, since it can fetch again what it loses.
	Replica bool

	// OnChange follows every call that may have changed the metadata, except an append that wrote
	// something, whose caller publishes that. The log holds no lock then, so the owner can pin it.
	OnChange func()
	// These tell of work for Flush, for Sweep and for the cleaner, and of a sync. The log holds locks
	// while it calls them, so they must not block.
	OnUnflushed, OnGarbage, OnRoll func()
	OnSync                         func(took time.Duration)

	// CheckStore, if set, returns vfs.ErrGone once the owner has lost its right to the directory.
	CheckStore func() error
	// RoomIsShort, if set, says that the disk is full. The log then saves no index, since that can wait.
	RoomIsShort func() bool

	// WindowAfter, if set, is after how many unsynced writes the log writes through a mapping. It is for tests.
	WindowAfter int64
	// Predecode is given a batch that is written, and not yet durable or visible. It returns work to
	// do while the disk syncs it, or nil.
	Predecode func(Entry) func()
}

// Log is a partition open for writing.
//
// It has five parts, each with one private lock. A part calls only those after it, which gives the
// order of the locks:
//
//  1. The sweeper makes the directory agree with the metadata.
//  2. The appender writes to the active segment, and rolls it.
//  3. The syncer makes what was written durable, beside further appends.
//  4. The segment list replaces the metadata, which commits a roll, a deletion or a swap.
//  5. The recovery file says how much is synced.
//
// Readers take none of these locks: they pin an immutable SegmentSet. After a failure that leaves
// unknown what the disk holds, every part refuses every change until the log is opened again.
type Log struct {
	*shared
	sweeper  *sweeper
	appender *appender
	syncer   *syncer
	segments *segmentList
	recovery *recoveryFile
}

// Create makes a new log in dir, which must exist and hold meta's closed segments, if any.
func Create(env vfs.Env, dir string, meta *logmeta.Meta) error {
	if err := vfs.WriteFile(env.FS, logPath(dir, meta.Active), nil); err != nil {
		return err
	}
	if err := logmeta.WriteRecoveryPoint(env.FS, dir, meta.FirstPoint()); err != nil {
		return err
	}
	return logmeta.Write(env.FS, dir, meta)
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
func (l *Log) Pin() (Extent, error) {
	for {
		// The end is read first, so that the set has every segment below it.
		end, set := l.End(), l.segments.current()
		if set == nil {
			return Extent{}, errClosed(l.dir)
		}
		if set.refs.TryAcquire() {
			return Extent{set, max(end, set.Meta.Active, set.Meta.Start)}, nil
		}
	}
}

// Refresh implements Source: no other process writes to a Log.
func (l *Log) Refresh() (bool, error) { return false, nil }

// End is the offset after the last append.
func (l *Log) End() int64 { return l.appender.end.Load() }

// Err returns why the log refuses changes, or nil.
func (l *Log) Err() error { return l.err() }

// Append gives the batches the next offsets and writes them, with one sync if the settings call
// for it. It returns how many are in the log. The rest are not, unless the error is ErrOutcomeUnknown.
func (l *Log) Append(entries []Entry) (int, error) { return l.afterAppend(l.appender.append(entries)) }

// AppendAt is Append for batches that have their offsets, which may leave gaps. After the last
// one the log ends at end, if that is further.
func (l *Log) AppendAt(entries []Entry, end int64) (int, error) {
	return l.afterAppend(l.appender.appendAt(entries, end))
}

func (l *Log) afterAppend(n int, err error) (int, error) {
	if n == 0 && err != nil {
		notify(l.OnChange) // It may have rolled first.
	}
	return n, err
}

// Sync makes every append so far durable. Appends go on meanwhile.
func (l *Log) Sync() error { return l.syncer.syncBeside(l.appender.takeUnsynced()) }

// Roll closes the active segment, unless it is empty.
func (l *Log) Roll() error {
	defer notify(l.OnChange)
	return l.appender.roll()
}

// Trim moves the log's start up to start, and retires the segments wholly below it. If that is all
// of them it rolls first, so offsets never restart.
func (l *Log) Trim(start int64) error {
	defer notify(l.OnChange)
	return l.appender.trim(func(*SegmentSet) int64 { return start })
}

// Expire trims as far as retention says. A table decides for itself, as it has cursors to save first.
func (l *Log) Expire() error {
	defer notify(l.OnChange)
	return l.appender.trim(func(set *SegmentSet) int64 { return Extent{set, l.End()}.RetainedStart(l.now(), nil) })
}

// UpdateMeta durably changes the metadata. edit gets a copy, and must leave the segments alone.
func (l *Log) UpdateMeta(edit func(*logmeta.Meta)) error {
	defer notify(l.OnChange)
	return l.segments.update(edit)
}

// Sweep makes the directory agree with the metadata: it gives swapped-in files their plain names,
// and removes those of segments that are gone and no longer read. It can be repeated at any time.
func (l *Log) Sweep() error { return l.sweeper.sweep() }

// RetiredSince returns since when, in milliseconds, a reader has kept a segment that the log no longer lists.
func (l *Log) RetiredSince() (ms int64, held bool) {
	ms = l.segments.heldSince.Load()
	return ms, ms != 0
}

// SweepOrLater is Sweep after a change that stands whether or not its files can be freed yet.
func (l *Log) SweepOrLater() {
	if err := l.Sweep(); err != nil {
		l.Logger.Warn("unused files stay for now", "error", err)
	}
}

// Close syncs, leaves the files as Kafka would, and lets go of them. Pinned extents stay readable.
func (l *Log) Close() error { return l.appender.close() }

func errClosed(dir string) error { return fmt.Errorf("%w: %s is no longer open", errs.ErrClosed, dir) }

func notify(hook func()) {
	if hook != nil {
		hook()
	}
}

// Hold keeps a lack of descriptors from failing a Sync until Unhold, which must follow unless it fails.
func (l *Log) Hold() error { return l.recovery.hold() }

// Unhold undoes Hold.
func (l *Log) Unhold() { l.recovery.unhold() }
