package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// An inspection is the half of recovery that only reads. The writer then fixes what it found; a
// follower serves it as it is.
type inspection struct {
	fs  vfs.FS
	dir string

	pointBytes logmeta.RecoveryBytes
	point      *logmeta.RecoveryPoint // nil if it is missing or damaged
	meta       *logmeta.Meta
	closed     []*segment.Segment

	file     vfs.File        // of the active segment
	fileSize int64           // when it was opened
	tail     segment.Tracker // its batches so far
	end      int64           // of the log, by the point
	saved    segment.Summary // what its index files hold
	whole    bool            // and that they hold nothing else
}

// readHead reads the point before the metadata, so that beside a writer it is never the newer.
func (in *inspection) readHead() (err error) {
	in.pointBytes, err = logmeta.ReadRecoveryFile(in.fs, in.dir)
	if err != nil {
		return err
	}
	in.meta, err = logmeta.Read(in.fs, in.dir)
	if err != nil {
		return err
	}
	in.point = logmeta.DecodeRecoveryPoint(in.pointBytes[:])
	if in.point != nil && in.point.CopyID != in.meta.CopyID {
		in.point = nil
	}
	if in.point != nil && in.point.MetaVersion > in.meta.Version {
		return fmt.Errorf("%w: %s is older than the rest of the table; %s",
			errs.ErrCorrupt, filepath.Join(in.dir, logmeta.File), segment.Remedy)
	}
	return nil
}

// openSegments opens every listed segment, taking from known those that are open already, and
// reads the active one as far as the point.
func (in *inspection) openSegments(known *SegmentSet, open func(string) (vfs.File, error)) (err error) {
	for _, sum := range in.meta.Closed {
		seg := known.Closed(&sum)
		if seg != nil {
			seg.Acquire()
		} else {
			seg, err = segment.Open(in.fs, in.dir, segment.Tracker{Summary: sum})
		}
		if err != nil {
			return err
		}
		in.closed = append(in.closed, seg)
	}
	in.tail = segment.NewTracker(in.meta.Active, 0, in.meta.Settings.WithDefaults().IndexInterval)
	in.end = max(in.meta.Active, in.meta.Start)
	in.file, err = open(logPath(in.dir, in.meta.Active))
	if errors.Is(err, fs.ErrNotExist) {
		return in.damage(errors.New("the file is missing"))
	} else if err != nil {
		return err
	}
	in.fileSize, err = in.file.Size()
	if err != nil || in.point == nil || in.point.Base != in.meta.Active {
		return err
	}
	if sum := in.point.Checkpoint; sum.Base == in.meta.Active && sum.Interval > 0 && sum.Size <= in.fileSize {
		if t, whole, err := segment.LoadTracker(in.fs, in.dir, sum); err == nil {
			in.tail, in.saved, in.whole = t, sum, whole
		}
	}
	return in.readSynced()
}

// Closed returns the closed segment that sum describes, or nil if the set, which may be nil, lacks it.
func (s *SegmentSet) Closed(sum *segment.Summary) *segment.Segment {
	if s != nil {
		if i, ok := s.Meta.ClosedAt(sum.Base); ok && s.Meta.Closed[i] == *sum {
			return s.Segments[i]
		}
	}
	return nil
}

// readSynced extends the tail to the point. Below it, anything wrong is damage and not a torn write.
func (in *inspection) readSynced() error {
	p := in.point
	if p.Size < in.tail.Size {
		return nil // A follower has read ahead of it.
	}
	size, err := in.file.Size()
	if err == nil {
		err = segment.Scan(in.file, &in.tail, min(p.Size, size), in.meta.Gaps, nil)
	}
	switch {
	case err != nil && !segment.IsDamage(err):
		return err
	case err == nil && in.tail.Size < p.Size:
		err = errors.New("the file is cut short")
	case err == nil && in.tail.Headers != p.Headers:
		err = segment.ErrHeaders
	}
	if err != nil {
		return in.damage(fmt.Errorf("%w, though it was synced through offset %d", err, p.End-1))
	}
	in.tail.Born, in.end = p.Born, max(in.end, p.End)
	return nil
}

// readUnsynced returns the tail with the intact batches above the point.
func (in *inspection) readUnsynced() (segment.Tracker, error) {
	t := in.tail
	size, err := in.file.Size()
	if err != nil {
		return t, err
	}
	stop := segment.Scan(in.file, &t, min(size, math.MaxInt32), in.meta.Gaps, nil)
	if stop != nil && !segment.IsDamage(stop) {
		return t, stop
	}
	if t.Born == 0 && t.Size > 0 {
		t.Born = t.FirstTime
	}
	if stop == nil || in.point != nil {
		return t, nil
	}
	last, err := lastNonZero(in.file, t.Size, size)
	if err == nil && last > t.Size {
		in.tail = t
		err = in.damage(fmt.Errorf("%w, and %s is too damaged to tell if that was synced", stop, logmeta.RecoveryFile))
	}
	return t, err
}

// lastNonZero returns the position after the last byte in [from, to) that is not zero, or from.
func lastNonZero(f vfs.File, from, to int64) (int64, error) {
	buf := make([]byte, min(max(to-from, 0), maxZeros))
	for to > from {
		start := max(from, to-int64(len(buf)))
		n, err := vfs.ReadUpTo(f, buf[:to-start], start)
		if err != nil {
			return 0, err
		}
		for ; n > 0; n-- {
			if buf[n-1] != 0 {
				return start + int64(n), nil
			}
		}
		to = start
	}
	return from, nil
}

func (in *inspection) damage(cause error) error {
	return segment.Damage(logPath(in.dir, in.meta.Active), in.tail.Size, in.tail.End, cause)
}

// checkUnlisted refuses a segment with data beyond the active one. A roll commits before it
// writes, so the metadata must be an old copy, and sweeping by it would destroy records.
func (in *inspection) checkUnlisted() error {
	files, err := in.fs.List(in.dir)
	for _, file := range files {
		name, ok := segment.ParseName(file)
		if !ok || name.Base <= in.meta.Active || name.Ext != segment.LogExt {
			continue
		}
		path := filepath.Join(in.dir, file)
		if info, err := in.fs.Stat(path); err != nil {
			return err
		} else if info.Size > 0 {
			return segment.Damage(path, 0, name.Base, fmt.Errorf("%s does not list it", logmeta.File))
		}
	}
	return err
}

// newSet hands the inspection's segments over to a set.
func (in *inspection) newSet(mapBytes int64) *SegmentSet {
	active := segment.Growing(in.fs, in.dir, in.file, in.tail, mapBytes)
	active.TrustFrom(in.saved.End) // The inspection has read all after the checkpoint.
	in.closed = append(in.closed, active)
	set := NewSegmentSet(in.dir, in.meta, in.closed)
	for _, seg := range in.closed {
		seg.Release()
	}
	in.closed = nil
	return set
}

// abandon closes what an inspection that made no set has opened.
func (in *inspection) abandon() {
	for _, seg := range in.closed {
		seg.Release()
	}
	if in.file != nil {
		_ = in.file.Close() // Nothing that was written matters.
	}
}
