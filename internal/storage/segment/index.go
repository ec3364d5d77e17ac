package segment

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// The indexes only save work: where one cannot be had, a search starts at the segment's beginning.

// nearest returns the boundary of the last indexed batch that ends at or below offset.
func (s *Segment) nearest(offset int64) Boundary {
	at, index := Boundary{0, s.Base}, s.indexed().OffsetIndex
	_ = vfs.Guard(func() error {
		last := func(i int) int64 { return s.Base + int64(be.Uint32(index[i*OffsetEntrySize:])) }
		i := sort.Search(len(index)/OffsetEntrySize, func(i int) bool { return last(i) > offset }) - 1
		if i < 0 {
			return nil
		}
		position := int64(be.Uint32(index[i*OffsetEntrySize+4:]))
		b, err := s.header(position, new(readAhead))
		if err == nil && b.LastOffset() == last(i) {
			at = Boundary{position, b.BaseOffset()}
		}
		return err
	})
	return at
}

// OffsetBefore returns an offset below which every record's time is before ms.
func (s *Segment) OffsetBefore(ms int64) int64 {
	offset, t := s.Base, s.indexed()
	_ = vfs.Guard(func() error {
		index := t.TimeIndex
		if extend(0, index) != t.TimesCRC { // Unlike a position, a wrong time would go unnoticed.
			return nil
		}
		reached := func(i int) bool { return int64(be.Uint64(index[i*TimeEntrySize:])) >= ms }
		if i := sort.Search(len(index)/TimeEntrySize, reached) - 1; i >= 0 {
			offset += int64(be.Uint32(index[i*TimeEntrySize+8:]))
		}
		return nil
	})
	return offset
}

// indexed returns the tracker with its indexes, which it first maps, or rebuilds if they are bad.
func (s *Segment) indexed() Tracker {
	s.lazyMu.Lock()
	defer s.lazyMu.Unlock()
	t := s.Tracker()
	if t.OffsetIndex != nil || t.Offsets == 0 {
		return t
	}
	offsets, times := s.mapIndex(IndexExt), s.mapIndex(TimeIndexExt)
	if vfs.Guard(func() error { return t.adopt(offsets, times) }) != nil {
		s.unmapIndexes() // Windows would not let them be mended.
		if fresh, err := s.Retrace(); err == nil {
			t, s.rebuilt = fresh, true
		}
	}
	s.setIndexes(t.OffsetIndex, t.TimeIndex)
	return t
}

func (s *Segment) setIndexes(offsets, times []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.OffsetIndex, s.tracker.TimeIndex = offsets, times
}

func (s *Segment) unmapIndexes() {
	for _, m := range s.indexes {
		_ = m.Close() // It was only read.
	}
	s.indexes = nil
}

func (s *Segment) mapIndex(ext string) []byte {
	f, err := s.OpenFile(ext)
	if err != nil {
		return nil
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil || size == 0 || len(s.indexes) == 2 {
		return nil
	}
	m, err := f.Map(size)
	if errors.Is(err, errors.ErrUnsupported) {
		data, _ := s.readIndex(ext, s.Size()) // The caller checks it. No index is larger than its segment.
		return data
	}
	if err != nil {
		return nil
	}
	s.indexes = append(s.indexes, m)
	return m.Bytes()
}

// ErrStaleIndex is an index file that does not hold what the segment's summary says.
var ErrStaleIndex = errors.New("the index does not match its segment")

// adopt takes the entries that the summary counts from the start of two files' contents.
func (t *Tracker) adopt(offsets, times []byte) error {
	n, m := t.Offsets*OffsetEntrySize, t.Times*TimeEntrySize
	if int64(len(offsets)) < n || int64(len(times)) < m ||
		extend(0, offsets[:n]) != t.OffsetsCRC || extend(0, times[:m]) != t.TimesCRC {
		return ErrStaleIndex
	}
	t.OffsetIndex, t.TimeIndex = offsets[:n:n], times[:m:m]
	return nil
}

// LoadTracker reads into memory the indexes of the segment that sum describes. whole says that
// the files hold nothing else but the closing entry, as Kafka needs.
func LoadTracker(fsys vfs.FS, dir string, sum Summary) (t Tracker, whole bool, err error) {
	t = Tracker{Summary: sum}
	s := newSegment(fsys, dir, t)
	closing := sum.ClosingEntry()
	offsets, err := s.readIndex(IndexExt, sum.Offsets*OffsetEntrySize+1)
	if err != nil {
		return t, false, err
	}
	times, err := s.readIndex(TimeIndexExt, (sum.Times+1)*TimeEntrySize+1)
	if err == nil {
		err = t.adopt(offsets, times)
	}
	whole = err == nil && len(offsets) == len(t.OffsetIndex) && bytes.Equal(times[len(t.TimeIndex):], closing)
	return t, whole, err
}

func (s *Segment) readIndex(ext string, limit int64) ([]byte, error) {
	f, err := s.OpenFile(ext)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(size, limit))
	n, err := vfs.ReadUpTo(f, data, 0)
	return data[:n], err
}

// SaveIndexes makes the index files hold t's entries and the closing one. They already hold those
// of saved, which may be the zero Summary.
func (t *Tracker) SaveIndexes(fsys vfs.FS, dir string, staged bool, saved *Summary, sync bool) error {
	save := func(ext string, data []byte, from int64) error {
		name := Name{Base: t.Base, Ext: ext}
		if staged {
			name.Staged = t.Generation
		}
		path := filepath.Join(dir, name.String())
		f, err := fsys.Edit(path)
		if errors.Is(err, fs.ErrNotExist) {
			f, err = fsys.Create(path)
			from = 0
		}
		if err != nil {
			return err
		}
		if _, err = f.WriteAt(data[from:], from); err == nil {
			err = f.Truncate(int64(len(data)))
		}
		if err == nil && sync {
			err = f.Sync()
		}
		return errors.Join(err, f.Close())
	}
	if err := save(IndexExt, t.OffsetIndex, saved.Offsets*OffsetEntrySize); err != nil {
		return err
	}
	return save(TimeIndexExt, slices.Concat(t.TimeIndex, t.ClosingEntry()), saved.Times*TimeEntrySize)
}

// MendIndexes rewrites the index files of a closed segment if a reader found them bad, or with
// thorough if they are. The segment must have its plain name. It reports whether it wrote.
func (s *Segment) MendIndexes(thorough bool) (bool, error) {
	// Readers take lazyMu, so it is not held while the files are written and synced.
	if bad := s.swapRebuilt(false); !bad && !thorough {
		return false, nil
	}
	if _, whole, _ := LoadTracker(s.fs, s.dir, s.Summary()); whole {
		return false, nil
	}
	t, err := s.Retrace()
	if err == nil {
		err = t.SaveIndexes(s.fs, s.dir, false, &Summary{}, true)
	}
	s.swapRebuilt(err != nil)
	return err == nil, err
}

func (s *Segment) swapRebuilt(rebuilt bool) (was bool) {
	s.lazyMu.Lock()
	defer s.lazyMu.Unlock()
	was, s.rebuilt = s.rebuilt, rebuilt
	return was
}

// Locate returns the whole, checked batch whose range holds offset, and its position. Where there
// is none, the batch is empty.
func (s *Segment) Locate(offset int64) (batch.Batch, int64, error) {
	at, err := s.Find(offset)
	if err != nil || at.Position >= s.Size() {
		return nil, 0, err
	}
	b, _, err := s.Read(nil, at, offset+1, 0)
	return b, at.Position, err
}
