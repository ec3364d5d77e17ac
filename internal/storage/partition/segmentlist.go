package partition

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// segmentList owns a log's metadata and the open segments that it lists.
//
// Every change goes through updateLocked, which clones the metadata, edits it, replaces the file, and
// only then installs a new SegmentSet. Readers load that set without the lock. The segments that a
// change drops are retired: their files stay until the last reader has let go of them.
type segmentList struct {
	*shared
	recovery *recoveryFile

	set         atomic.Pointer[SegmentSet] // It is replaced under mu, and nil after close.
	sweepNeeded atomic.Bool
	// heldSince is when the oldest segment that the last sweep found in use was retired, or zero.
	heldSince atomic.Int64

	mu        sync.Mutex
	metaFile  vfs.Owned
	retired   []retiredSegment
	rewriting bool // A Rewrite is writing the next generation's files, which a sweep must spare.
}

type retiredSegment struct {
	*segment.Segment
	since int64 // in milliseconds
}

func (l *segmentList) current() *SegmentSet { return l.set.Load() }

func (l *segmentList) install(set *SegmentSet) {
	set.onGarbage = l.OnGarbage
	old := l.set.Swap(set)
	if old != nil {
		old.superseded.Store(true)
	}
}

// update changes the metadata, and not the segments, except by dropping some.
func (l *segmentList) update(edit func(*logmeta.Meta)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.updateLocked(edit); err != nil || l.err() == nil {
		return err
	}
	// The point may not have moved, and then followers do not learn of the change until a reopening.
	return fmt.Errorf("%w: %s", errs.ErrOutcomeUnknown, l.err().Error())
}

// updateLocked is update for an edit that also lists the added segments. The caller keeps its hold on them.
func (l *segmentList) updateLocked(edit func(*logmeta.Meta), added ...*segment.Segment) error {
	if err := l.checkFilesLocked(); err != nil {
		return err
	}
	if err := l.recovery.hold(); err != nil {
		return err
	}
	defer l.recovery.unhold()
	old := l.current()
	meta := old.Meta.Clone()
	edit(meta)
	meta.Version++
	if err := logmeta.Write(l.fs, l.dir, meta); errors.Is(err, errs.ErrOutcomeUnknown) {
		return l.stop(err)
	} else if err != nil {
		return err
	}
	l.metaFile.Note(l.fs, filepath.Join(l.dir, logmeta.File))

	segments := slices.Clone(added)
	for _, seg := range old.Segments {
		// A segment that a roll has opened anew is retired too: its readers keep the file open.
		reopened := slices.ContainsFunc(added, func(s *segment.Segment) bool { return s.Base == seg.Base })
		if reopened || !meta.Lists(seg.Base, seg.Generation) {
			l.retired = append(l.retired, retiredSegment{seg, l.now()})
			l.sweepNeeded.Store(true)
		} else {
			segments = append(segments, seg)
		}
	}
	slices.SortFunc(segments, func(a, b *segment.Segment) int { return cmp.Compare(a.Base, b.Base) })
	l.install(NewSegmentSet(l.dir, meta, segments))
	old.Release()
	// The update stands even if this fails. That stops the log, and the next call says so.
	_ = l.recovery.update(func(p *logmeta.RecoveryPoint) { p.MetaVersion = meta.Version })
	return nil
}

// close lets go of the segments, sweeps once more, and refuses every later change.
func (l *segmentList) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	set := l.set.Swap(nil)
	set.Release()
	if l.err() == nil && l.sweepNeeded.Load() {
		// With nothing mapped, Windows allows the renames and removals that it refused before.
		l.report(l.finishSweep(l.beginSweepLocked(set.Meta)))
	}
	l.markClosed()
}
