package partition

import (
	"cmp"
	"context"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// locatorOf returns the segment's locator if it covers an offset. Now and then it looks for the file, which
// another process may have written meanwhile.
func (e Extent) locatorOf(seg *segment.Segment, offset int64) *locator.Locator {
	l := seg.Locator.Current()
	if !l.Covers(offset) && seg.Locator.NoteMiss() {
		seg.Locator.Open(seg.FS(), e.locatorPath(seg), seg == e.Active(), e.locatorFits(seg))
		l = seg.Locator.Current()
	}
	if !l.Covers(offset) {
		return nil
	}
	return l
}

func (e Extent) locatorPath(seg *segment.Segment) string {
	return filepath.Join(e.Dir, locator.Name(seg.Base, seg.Generation))
}

// locatorFits judges a locator of the whole segment by the checksum of its batch headers, and one of a part
// by the lineage.
func (e Extent) locatorFits(seg *segment.Segment) func(*locator.Header) bool {
	return func(h *locator.Header) bool {
		sum := seg.Summary()
		switch {
		case h.CopyID != e.Meta.CopyID || h.Base != sum.Base || h.Generation != sum.Generation || h.Size > sum.Size:
			return false
		case h.Size == sum.Size:
			return int64(h.Headers) == sum.Headers
		}
		return sum.Generation == 0 && e.Meta.Lineage.Holds(h.Epoch, h.End, sum.End)
	}
}

// MayHave is false only if the log surely lacks a record that it once had. It reads no segment. It takes
// those up to the given generation to have all of their records.
func (e Extent) MayHave(offset, generation int64) bool {
	i := e.Find(offset)
	seg, closed := e.Segments[i], e.Meta.Closed
	switch {
	case offset < seg.Base || i < len(closed) && offset >= closed[i].End:
		return false
	case seg.Generation <= generation:
		return true
	}
	l := e.locatorOf(seg, offset)
	if l == nil {
		return true
	}
	has, err := l.Has(offset)
	if err != nil && !vfs.OutOfDescriptors(err) {
		seg.Locator.Distrust(l)
	}
	return has || err != nil
}

// SaveLocators writes what the locators lack of the records in [from, end), which must be synced, and of the
// cleaned segments after them. With scratch it changes nothing in the log's directory.
func (e Extent) SaveLocators(ctx context.Context, env vfs.Env, from, end int64, scratch bool) error {
	for _, seg := range e.Segments[e.Find(from):] {
		sum := seg.Summary()
		through := min(end, sum.End)
		if sum.Generation > 0 {
			through = sum.End
		}
		if sum.Size == 0 || through <= sum.Base || seg.Locator.Current().Covers(through-1) {
			continue
		}
		if scratch && !budget.CanMap(env.FS) {
			return nil // It would keep a descriptor instead.
		}
		if seg != e.Active() {
			through = sum.End
		}
		err := seg.Locator.Extend(locator.Job{
			FS: env.FS, Path: e.locatorPath(seg), Scratch: scratch, Growing: seg == e.Active(), Fits: e.locatorFits(seg), End: through,
			Empty: locator.Header{CopyID: e.Meta.CopyID, Base: sum.Base, Generation: sum.Generation, First: sum.Base, End: sum.Base, ID: env.NewID()},
			Fill:  func(w *locator.Writer) error { return e.fillLocator(ctx, w, seg, through) },
		})
		// A damaged segment gets no locator, so each read of it takes the long way, and is told.
		if err != nil && !segment.IsDamage(err) {
			return err
		}
	}
	return nil
}

func (e Extent) fillLocator(ctx context.Context, w *locator.Writer, seg *segment.Segment, end int64) error {
	at, err := seg.Find(w.End)
	if err == nil && at.Position != w.Size {
		err = seg.Damage(at.Position, at.Offset, segment.ErrHeaders)
	}
	var run []byte
	for err == nil && at.Offset < end && at.Position < seg.Size() {
		run, at, err = seg.Read(run, at, end, runBytes)
		if len(run) == 0 {
			break
		}
		for rest := run; len(rest) > 0 && err == nil; {
			b := batch.First(rest)
			rest, err = rest[len(b):], w.Add(b)
		}
		err = cmp.Or(err, ctx.Err())
	}
	w.Epoch = e.Meta.Lineage.At(w.End)
	return err
}

// UsesLocator reports whether a file of that name would be the locator of one of the set's segments.
func (s *SegmentSet) UsesLocator(name string) bool {
	number, _, _ := strings.Cut(strings.TrimPrefix(name, locator.FilePrefix), ".")
	base, _ := strconv.ParseInt(number, 10, 64) // The comparison below is the check.
	seg := s.Segments[s.Find(base)]
	return name == locator.Name(seg.Base, seg.Generation)
}
