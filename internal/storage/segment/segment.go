// Package segment reads one segment of a log: a file of record batches, and its two sparse indexes.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
)

// Remedy ends the message of every error about damaged data.
const Remedy = "ask 'foldlog repair --dry-run' what it would save, or go back to a backup"

// Segment is (base offset, generation): compaction reuses file names, never that pair. Its bytes
// stay readable until the last holder calls Release, whatever becomes of the name.
type Segment struct {
	Base       int64
	Generation int64
	// Locator says where each record lies, as far as that has been worked out.
	Locator locator.Slot

	fs      vfs.FS
	dir     string
	refs    refs.Count
	mapping vfs.Mapping
	mapped  []byte
	origin  vfs.FileID // names the mapped file, if the system can
	file    vfs.File   // serves what mapped does not reach; nil once it reaches everything

	size atomic.Int64 // of the whole batches that may be read; it only grows
	gaps atomic.Bool

	headers headerCheck

	mu      sync.Mutex // guards tracker; never held across I/O
	tracker Tracker    // its indexes are nil while they are only on disk

	lazyMu  sync.Mutex // guards the rest, and is held while they are first worked out
	indexes []vfs.Mapping
	rebuilt bool // the index files are bad, and the tracker has what they should hold
}

// Open maps a segment that no longer grows, after checking its size. The tracker's indexes may be
// nil, and are then read from their files when first needed.
func Open(fsys vfs.FS, dir string, t Tracker) (*Segment, error) {
	s := newSegment(fsys, dir, t)
	f, err := s.OpenFile(LogExt)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, s.Damage(0, t.Base, errors.New("the file is missing"))
	}
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err == nil && size != t.Size {
		err = s.Damage(min(size, t.Size), t.Base, fmt.Errorf("it has %d bytes, not the %d that were synced", size, t.Size))
	}
	if err == nil {
		err = s.mapFile(f, size)
	}
	if err != nil {
		_ = f.Close() // It was only read.
		return nil, err
	}
	s.file = f
	s.dropFile()
	return s, nil
}

// Growing returns a segment that owns f, and that Publish extends. It maps the first mapBytes of
// f if it can; a follower maps none, since the writer may cut the file.
func Growing(fsys vfs.FS, dir string, f vfs.File, t Tracker, mapBytes int64) *Segment {
	s := newSegment(fsys, dir, t)
	s.file = f
	_ = s.mapFile(f, mapBytes) // Without a mapping, reads go through the file.
	return s
}

func newSegment(fsys vfs.FS, dir string, t Tracker) *Segment {
	s := &Segment{Base: t.Base, Generation: t.Generation, fs: fsys, dir: dir}
	s.headers.trustedFrom = t.End
	s.Publish(&t)
	return s
}

func (s *Segment) mapFile(f vfs.File, length int64) error {
	if length == 0 {
		return nil
	}
	m, err := f.Map(length)
	if err == nil {
		info, _ := f.Info() // Without it, only sendfile is lost.
		s.mapping, s.mapped, s.origin = m, m.Bytes(), info.ID
	} else if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// OpenFile opens one of the segment's files, under its staged name while it still has that. The
// caller must know that no later generation has taken the plain name.
func (s *Segment) OpenFile(ext string) (vfs.File, error) {
	name := Name{s.Base, ext, s.Generation}
	f, err := s.fs.Open(filepath.Join(s.dir, name.String()))
	if s.Generation != 0 && errors.Is(err, fs.ErrNotExist) {
		return s.fs.Open(filepath.Join(s.dir, name.Plain().String()))
	}
	return f, err
}

// Publish makes the batches that t describes readable.
func (s *Segment) Publish(t *Tracker) {
	s.mu.Lock()
	s.tracker = *t
	s.mu.Unlock()
	if t.Gaps > 0 {
		s.gaps.Store(true)
	}
	s.size.Store(t.Size)
}

// Mapped reports whether all of the segment is read from memory.
func (s *Segment) Mapped() bool { return int64(len(s.mapped)) >= s.Size() }

// Seal lets go of what only a growing segment needs. indexed says that its index files are whole.
func (s *Segment) Seal(indexed bool) {
	s.dropFile()
	s.lazyMu.Lock()
	defer s.lazyMu.Unlock()
	s.rebuilt = !indexed
	if indexed {
		s.setIndexes(nil, nil)
	}
}

// dropFile is safe beside readers, which never reach for the file of a wholly mapped segment.
func (s *Segment) dropFile() {
	if s.file != nil && s.Mapped() {
		_ = s.file.Close() // All that was written is synced.
		s.file = nil
	}
}

// Summary describes the segment as last published.
func (s *Segment) Summary() Summary { return s.Tracker().Summary }

// Tracker returns the tracker last published; its indexes are nil while they are only on disk.
func (s *Segment) Tracker() Tracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker
}

// Size is the number of bytes that may be read.
func (s *Segment) Size() int64 { return s.size.Load() }

// Path is the plain name of the segment's log file.
func (s *Segment) Path() string {
	return filepath.Join(s.dir, Name{Base: s.Base, Ext: LogExt}.String())
}

// Damage returns the ErrCorrupt for a fault at a position, where offset was expected.
func (s *Segment) Damage(position, offset int64, cause error) error {
	return Damage(s.Path(), position, offset, cause)
}

// Damage is Segment.Damage for a file that is not open as a segment.
func Damage(path string, position, offset int64, cause error) error {
	if errors.Is(cause, vfs.ErrFault) {
		cause = errors.New("the file was cut short or the disk cannot read it")
	}
	return fmt.Errorf("%w: %s is unreadable from offset %d (byte %d): %w; %s",
		errs.ErrCorrupt, path, offset, position, cause, Remedy)
}

// Slice returns n bytes at a position. They may be mapped, so use them under vfs.Guard.
func (s *Segment) Slice(position, n int64) ([]byte, error) {
	end := position + n
	if end > s.Size() {
		return nil, batch.ErrShort
	}
	if end <= int64(len(s.mapped)) {
		return s.mapped[position:end:end], nil
	}
	data := make([]byte, n)
	return data, s.readAt(data, position)
}

// Memory returns the readable part of the mapping. Use it under vfs.Guard.
func (s *Segment) Memory() []byte { return s.mapped[:min(s.Size(), int64(len(s.mapped)))] }

func (s *Segment) readAt(p []byte, position int64) error {
	if position+int64(len(p)) <= int64(len(s.mapped)) {
		return vfs.Guard(func() error { copy(p, s.mapped[position:]); return nil })
	}
	n, err := vfs.ReadUpTo(s.file, p, position)
	if err == nil && n < len(p) {
		return vfs.ErrFault
	}
	return err
}

// Acquire adds a holder. The caller must be one already.
func (s *Segment) Acquire() { s.refs.Acquire() }

// Held reports whether the segment still has a holder.
func (s *Segment) Held() bool { return s.refs.Held() }

// Release removes a holder, and reports whether that was the last and closed the segment.
func (s *Segment) Release() bool {
	if !s.refs.Release() {
		return false
	}
	s.Locator.Close()
	// Nothing depends on these closes: what was written has been synced, or was never acknowledged.
	for _, m := range append(s.indexes, s.mapping) {
		if m != nil {
			_ = m.Close()
		}
	}
	if s.file != nil {
		_ = s.file.Close()
	}
	return true
}

// FS is the file system that the segment lies in.
func (s *Segment) FS() vfs.FS { return s.fs }
