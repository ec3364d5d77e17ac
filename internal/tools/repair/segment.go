package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A source is a segment's file, and what is known of it from elsewhere.
type source struct {
	// sum always has Base, Generation and Interval. If known, it also has the Size, End and Headers
	// of what was synced.
	sum   segment.Summary
	known bool
	// indexes describes what the index files hold, if that is known.
	indexes *segment.Summary

	active bool  // more may follow what was synced, and that may be torn
	gaps   bool  // a batch need not start where the one before ended
	broker bool  // leader epochs are not zero
	floor  int64 // lower offsets are in an earlier file
}

// limit is above every offset that the synced batches can have.
func (s *source) limit() int64 {
	if s.known {
		return s.sum.End
	}
	return s.sum.Base + min(math.MaxInt32+1, math.MaxInt64-s.sum.Base)
}

// A stretch is the bytes [from, to) of a file.
type stretch struct{ from, to int64 }

// A checked segment is a source with all that was found in it.
type checked struct {
	source
	path     string
	fileSize int64
	findings []Finding

	// kept describes the intact batches. If damaged they are at frames, and else they start the file.
	kept    segment.Summary
	damaged bool
	frames  []frame
	rest    []stretch // the other bytes, but for zeros written ahead
	reached int64     // no offset below this may be given out again
}

// checkSegment reads every record of a segment. Damage is a finding; an error is a failed call.
func (s *survey) checkSegment(ctx context.Context, dir string, src source) (*checked, error) {
	c := &checked{source: src, reached: max(src.sum.Base, src.sum.End)}
	f, err := c.open(s.fs, dir)
	if errors.Is(err, fs.ErrNotExist) {
		c.damaged = true
		c.report(Records, 0, "the file is missing", Range{src.sum.Base, c.endOr(Unknown)})
		return c, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	c.fileSize, err = f.Size()
	if err != nil {
		return nil, err
	}
	w := &window{ctx: ctx, file: f, size: c.fileSize}
	t, err := c.readThrough(w, s.advance)
	if err == nil && c.damaged {
		t = c.salvage(w, s.indexOf(dir, src.indexes))
	}
	if err == nil && c.active && c.known {
		err = c.readTail(w, &t)
	}
	c.kept, c.reached = t.Summary, max(c.reached, t.End)
	return c, cmp.Or(err, w.err)
}

// open prefers the staged name, which a swapped-in file has until it is swept.
func (c *checked) open(fsys vfs.FS, dir string) (vfs.File, error) {
	name := segment.Name{Base: c.sum.Base, Ext: segment.LogExt, Staged: c.sum.Generation}
	c.path = filepath.Join(dir, name.String())
	f, err := fsys.Open(c.path)
	if name.Staged != 0 && errors.Is(err, fs.ErrNotExist) {
		c.path = filepath.Join(dir, name.Plain().String())
		return fsys.Open(c.path)
	}
	return f, err
}

func (s *survey) indexOf(dir string, sum *segment.Summary) []byte {
	if sum == nil {
		return nil
	}
	t, _, _ := segment.LoadTracker(s.fs, dir, *sum) // A bad index only vouches for nothing.
	return t.OffsetIndex
}

func (c *checked) endOr(unknown int64) int64 {
	if c.known {
		return c.sum.End
	}
	return unknown
}

func (c *checked) report(kind Kind, position int64, problem string, lost Range) {
	c.findings = append(c.findings, Finding{Kind: kind, Path: c.path, Byte: position, Problem: problem, Lost: lost})
}

func (c *checked) newTracker() segment.Tracker {
	return segment.NewTracker(c.sum.Base, c.sum.Generation, c.sum.Interval)
}

// stop is where the bytes end that must be intact.
func (c *checked) stop() int64 {
	if c.known && c.active {
		return min(c.fileSize, c.sum.Size)
	}
	return min(c.fileSize, math.MaxInt32)
}

// readThrough is the quick look, which only tells whether there is damage.
func (c *checked) readThrough(w *window, advance func(int64)) (segment.Tracker, error) {
	t := c.newTracker()
	var records batch.Records
	err := segment.Scan(w.file, &t, c.stop(), c.gaps, func(b batch.Batch) error {
		advance(b.Size())
		if b.NextOffset() > c.limit() || b.LeaderEpoch() != 0 && !c.broker {
			return batch.ErrMalformed
		}
		return cmp.Or(w.ctx.Err(), checkRecords(&records, b))
	})
	switch {
	case err != nil && !segment.IsDamage(err):
		return t, err
	case c.known:
		c.damaged = err != nil || t.Size != c.sum.Size || t.Headers != c.sum.Headers
	default:
		c.damaged = !w.zerosFrom(t.Size) || c.floor > c.sum.Base && t.Size > 0
	}
	return t, nil
}

// salvage finds the intact batches, and reports what lies between them.
func (c *checked) salvage(w *window, index []byte) segment.Tracker {
	s := &salvager{window: w, source: &c.source, stop: c.stop(), indexed: indexedPositions(index)}
	s.run()
	genuine := s.settleOffsets()
	t, last := c.newTracker(), frame{base: max(c.sum.Base, c.floor)}
	var stated, header [batch.HeaderSize]byte
	for _, f := range s.frames {
		c.reportHole(w, last, f.position, f.base)
		copy(stated[:], w.at(f.position, batch.HeaderSize))
		header = stated
		f.stamp(header[:])
		if c.broker {
			copy(header[atEpoch:atMagic], stated[atEpoch:])
		}
		if !bytes.Equal(header[:], stated[:]) {
			c.report(Header, f.position, fmt.Sprintf("the header of the batch at offset %d is damaged", f.base), Range{})
		}
		t.Add(header[:])
		last = f
	}
	switch {
	case c.known && last.after() == s.stop && last.next() >= c.sum.End && t.Size != c.sum.Size && len(c.rest) == 0:
		genuine = false
	case c.known:
		c.reportHole(w, last, max(s.stop, c.sum.Size), c.sum.End)
	case !w.zerosFrom(last.after()):
		c.reportHole(w, last, c.fileSize, Unknown)
		// An offset for each byte is more than the damage can have held, unless its header says otherwise.
		c.reached = max(last.next()+c.fileSize-last.after(), s.claimed)
	}
	if !genuine || c.known && len(c.findings) == 0 {
		c.report(Foreign, 0, fmt.Sprintf("its batches for %s are not those that were written", Range{c.sum.Base, c.sum.End}), Range{})
	}
	c.frames = s.frames
	return t
}

// reportHole reports what lies between a frame and position, where offset is the next that is there.
func (c *checked) reportHole(w *window, last frame, position, offset int64) {
	from := last.after()
	if from >= position && (offset <= last.next() || position < c.sum.Size || !c.known || c.gaps) {
		return
	}
	if to := min(position, c.fileSize); to > from {
		c.rest = append(c.rest, stretch{from, to})
	}
	c.report(Records, from, c.diagnose(w, from), Range{last.next(), offset})
}

func (c *checked) diagnose(w *window, position int64) string {
	header, err := batch.Peek(w.at(position, batch.HeaderSize))
	cut := errors.Is(err, batch.ErrShort) || err == nil && position+header.Size() > c.fileSize
	switch {
	case c.known && position >= c.sum.Size && c.fileSize > c.sum.Size, c.known && cut && c.fileSize < c.sum.Size:
		return fmt.Sprintf("the file has %d bytes, not the %d that were synced", c.fileSize, c.sum.Size)
	case cut:
		return batch.ErrShort.Error()
	case err != nil:
		return "no batch starts here"
	}
	want, end := header.Checksum(), position+header.Size()
	if w.crc(0, position+batch.FrameSize, end) != want {
		return batch.ErrChecksum.Error()
	}
	return "the batch's records or offsets are out of order"
}

// readTail takes, as recovery would, the intact batches that follow what was synced. What follows
// those is a write under way or torn, and no damage.
func (c *checked) readTail(w *window, t *segment.Tracker) error {
	var records batch.Records
	tail := segment.Tracker{Summary: segment.Summary{Base: c.sum.Base, End: c.sum.End, Size: c.sum.Size, Interval: math.MaxInt64}}
	err := segment.Scan(w.file, &tail, min(c.fileSize, math.MaxInt32), c.gaps, func(b batch.Batch) error {
		if err := cmp.Or(w.ctx.Err(), checkRecords(&records, b)); err != nil {
			return err
		}
		t.Add(b)
		if c.damaged {
			c.frames = append(c.frames, frame{tail.Size, b.Size(), b.BaseOffset(), b.NextOffset() - b.BaseOffset()})
		}
		return nil
	})
	if err != nil && !segment.IsDamage(err) {
		return err
	}
	if !w.zerosFrom(tail.Size) {
		c.rest = append(c.rest, stretch{tail.Size, c.fileSize})
	}
	return nil
}
