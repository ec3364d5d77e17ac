package locator

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// FilePrefix starts the name of a locator's file. Its segment's base offset and generation follow.
const FilePrefix = "foldlog.locator."

// Name is that of a segment's locator.
func Name(base, generation int64) string { return fmt.Sprintf("%s%d.%d", FilePrefix, base, generation) }

// Slot holds one segment's locator, which is opened when it is first needed, and grows with the segment.
// The zero value is empty.
type Slot struct {
	current atomic.Pointer[Locator]
	misses  atomic.Int64
	damaged atomic.Uint64 // This is the id of a file that has failed a check.

	mu       sync.Mutex    // It is held while a file is opened or written.
	regions  []*vfs.Region // Readers may be using any of these, so they stay until Close.
	capacity int64         // This is the length of the last.
	scratch  *scratchFile  // The locator is in this file, if it has no name.
}

// A scratchFile stays open so that it can be extended. Once it is closed, the next extension starts over.
type scratchFile struct {
	vfs.File
	lease    *budget.Lease
	unmapped bool // A region reads through it, so it must stay open.
}

// Current returns the locator, or nil.
func (s *Slot) Current() *Locator { return s.current.Load() }

// NoteMiss counts a read that found no locator, and reports whether it is time to look for the file.
func (s *Slot) NoteMiss() bool {
	const lookEvery = 256
	n := s.misses.Add(1)
	return n&(n-1) == 0 || n%lookEvery == 0
}

// Distrust stops the use of a locator that has failed a check, until it has been written anew.
func (s *Slot) Distrust(l *Locator) {
	s.damaged.Store(l.ID)
	s.current.CompareAndSwap(l, nil)
}

// Open takes up the file at path, if it covers more than the slot has, and fits accepts its header. It does
// nothing while the file is being written. growing says that the segment may get more batches.
func (s *Slot) Open(fsys vfs.FS, path string, growing bool, fits func(*Header) bool) {
	if s.mu.TryLock() {
		defer s.mu.Unlock()
		s.openLocked(fsys, path, growing, fits)
	}
}

func (s *Slot) openLocked(fsys vfs.FS, path string, growing bool, fits func(*Header) bool) {
	f, err := fsys.Open(path)
	if err != nil {
		return // Reads take the long way.
	}
	h, ok := readHeader(f)
	if old := s.Current(); ok && h.ID != s.damaged.Load() && (old == nil || h.Size > old.Size) && fits(&h) {
		s.installLocked(f, h, growing)
	} else {
		_ = f.Close() // It was only read.
	}
}

func readHeader(f vfs.File) (h Header, ok bool) {
	head := make([]byte, headerBytes)
	if _, err := f.ReadAt(head, 0); err != nil || envelope.UnmarshalPadded(fileKind, head, &h) != nil {
		return h, false
	}
	size, err := f.Size()
	sane := h.Lines >= 0 && h.Lines <= math.MaxInt32 && h.Base <= h.First && h.First <= h.End && h.End-h.Base <= 1<<31
	return h, err == nil && sane && h.fileBytes() <= size
}

// installLocked makes the file, which it owns, the current locator.
func (s *Slot) installLocked(f vfs.File, h Header, growing bool) {
	if old := s.Current(); old != nil && old.ID == h.ID && h.fileBytes() <= s.capacity {
		_ = f.Close() // The old region shows the new lines too.
		s.current.Store(newLocator(h, old.region))
		return
	}
	s.capacity = h.fileBytes()
	if growing {
		s.capacity *= 8 // Only addresses are taken, and the segment then needs few mappings in its life.
	}
	region := vfs.NewRegion(f, s.capacity)
	s.regions = append(s.regions, region)
	s.current.Store(newLocator(h, region))
}

// Job says how to extend a locator.
type Job struct {
	FS vfs.FS
	// Path names the file. With Scratch it is only read, and what it lacks goes to a file without a name.
	Path    string
	Scratch bool
	Growing bool
	// Fits reports whether a header that was found is of this very segment.
	Fits func(*Header) bool
	// Empty is the header of a new locator, and End is the offset that the locator has to reach.
	Empty Header
	End   int64
	// Fill adds the batches after those that w covers, and sets its Epoch.
	Fill func(w *Writer) error
}

// Extend makes the locator reach job.End, unless it does.
func (s *Slot) Extend(job Job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.Current().Covers(job.End - 1) {
		s.openLocked(job.FS, job.Path, job.Growing, job.Fits)
	}
	if s.Current().Covers(job.End - 1) {
		return nil
	}
	w, err := s.writerLocked(&job)
	if errors.Is(err, errStays) {
		return nil // Reads take the long way until a later call succeeds.
	} else if err != nil {
		return err
	}
	if w.Lines == 0 {
		w.lines = make([]byte, headerBytes) // The header's place is written with the first page.
	}
	if err = job.Fill(w); err == nil {
		err = w.finish(!job.Scratch)
	}
	if err != nil {
		return errors.Join(err, w.file.Close())
	}
	s.installLocked(w.file, w.Header, job.Growing)
	if job.Scratch {
		s.scratch.unmapped = s.scratch.unmapped || s.regions[len(s.regions)-1].Memory() == nil
	}
	if job.Scratch && !job.Growing && !s.scratch.unmapped {
		s.closeScratchLocked()
	}
	return nil
}

// errStays is a bad file that cannot be removed, as on Windows while anyone has it mapped.
var errStays = errors.New("the old locator stays")

// writerLocked goes on with the current file if it can, and otherwise starts a new one.
func (s *Slot) writerLocked(job *Job) (w *Writer, err error) {
	w, old := &Writer{Header: job.Empty}, s.Current()
	if job.Scratch {
		if s.scratch == nil {
			err = s.openScratchLocked(job.FS)
		} else if h, ok := readHeader(s.scratch); ok && old != nil && h.ID == old.ID {
			w.Header = h
		}
		w.file = borrowed{s.scratch}
		return w, err
	}
	if f, err := job.FS.Edit(job.Path); err == nil {
		if h, ok := readHeader(f); ok && old != nil && h.ID == old.ID {
			w.Header, w.file = old.Header, f
			return w, nil
		}
		_ = f.Close() // It was only read.
	}
	// A follower may have the old file mapped, so it must not be cut.
	if err := vfs.Discard(job.FS, job.Path); err != nil {
		return nil, errStays
	}
	w.file, err = job.FS.Create(job.Path)
	return w, err
}

// borrowed is a file that someone else closes.
type borrowed struct{ vfs.File }

func (borrowed) Close() error { return nil }

func (s *Slot) openScratchLocked(fsys vfs.FS) error {
	lease := budget.NewLease(fsys, s.giveUpScratch)
	lease.MakeRoom()
	f, err := fsys.Scratch("")
	if err != nil {
		return err
	}
	lease.Take()
	s.scratch = &scratchFile{File: f, lease: lease}
	return nil
}

func (s *Slot) giveUpScratch() {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.scratch != nil && !s.scratch.unmapped {
		s.closeScratchLocked()
	}
}

func (s *Slot) closeScratchLocked() {
	_ = s.scratch.Close() // It is only a cache.
	s.scratch.lease.End()
	s.scratch = nil
}

// Close lets go of the files, once the segment has no reader.
func (s *Slot) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Store(nil)
	for _, region := range s.regions {
		region.Close()
	}
	s.regions = nil
	if s.scratch != nil {
		s.closeScratchLocked()
	}
}

// VerifyFile checks all of a locator's file. One whose header is not yet written, as after a crash, passes.
func VerifyFile(fsys vfs.FS, path string) error {
	f, err := fsys.Open(path)
	if err != nil {
		return err
	}
	h, ok := readHeader(f)
	if !ok {
		head := make([]byte, headerBytes)
		if _, err := vfs.ReadUpTo(f, head, 0); err != nil || len(bytes.Trim(head, "\x00")) == 0 {
			return errors.Join(err, f.Close())
		}
		h, ok = readHeader(f) // A writer may have written it just now.
	}
	if !ok {
		_ = f.Close() // It was only read.
		return ErrDamaged
	}
	region := vfs.NewRegion(f, h.fileBytes())
	defer region.Close()
	return newLocator(h, region).Verify()
}
