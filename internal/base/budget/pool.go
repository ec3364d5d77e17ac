// Package budget keeps a store within so many descriptors and mappings, however many files it has.
package budget

import (
	"cmp"
	"container/list"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// ErrUnavailable is a file that could not be opened again. The call has not touched it.
var ErrUnavailable = errors.New("a file that was closed to save a descriptor cannot be opened again")

var errKept = errors.New("too many removed files are still being read")

// DefaultFiles returns how many descriptors a store takes of a process that may have so many, or of one whose
// limit is not known, which is zero. The rest are the program's.
func DefaultFiles(processLimit int) int {
	const usualLimit, least, most = 1024, 16, 16_384
	return min(max(cmp.Or(processLimit, usualLimit)/4, least), most)
}

// dirtyRounds is for how many rounds an unused file keeps its descriptor if giving that up takes a sync, which
// costs as much as opening dozens of files again. Any other keeps it for one.
const dirtyRounds = 32

// Pool is a file system whose files give up their descriptors when too many are open, and take new ones when they
// are next used. Those that have rested longest go first, and those that need no sync well before the others.
// Beyond the limit on mappings, Map is errors.ErrUnsupported, upon which every reader goes through the file.
//
// A file keeps its meaning. It is synced before its descriptor goes, since the system reports a lost write only
// to a descriptor that was open. And it is opened before its name is removed or replaced through the pool, and
// then stays open. Only if another process removes a file that has no descriptor is it lost, as vfs.ErrGone.
type Pool struct {
	vfs.FS
	maxFiles    int
	maxMappings int64
	mappings    atomic.Int64

	mu     sync.Mutex // It is never held across I/O.
	open   list.List  // It has each *Lease that holds a descriptor, the next to give it up first.
	byPath map[string][]*file
}

// NewPool returns fsys with limits. Calls that are under way may exceed that on files by a few.
func NewPool(fsys vfs.FS, files, mappings int) *Pool {
	return &Pool{FS: fsys, maxFiles: files, maxMappings: int64(mappings), byPath: map[string][]*file{}}
}

// A Lease stands for one descriptor that its holder can do without.
type Lease struct {
	pool    *Pool
	release func()
	rested  atomic.Int64  // The pool has come round to it so often since its last use.
	dirty   *atomic.Bool  // If it is not nil, it says whether release would have to sync.
	element *list.Element // The pool's lock guards it. It is nil unless the descriptor is held.
}

// NewLease returns a lease that is not yet taken. release is asked to give the descriptor up, and to call End if
// it does. It must not wait for a lock. Where fsys is no Pool, it is never asked.
func NewLease(fsys vfs.FS, release func()) *Lease {
	pool, _ := fsys.(*Pool)
	return &Lease{pool: pool, release: release}
}

// MakeRoom comes before a descriptor is opened for the lease.
func (l *Lease) MakeRoom() {
	if l.pool != nil {
		l.pool.shrink(l.pool.maxFiles-1, dirtyRounds+1, dirtyRounds)
	}
}

// Take notes that the descriptor is open.
func (l *Lease) Take() {
	if l.pool == nil {
		return
	}
	l.Touch()
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.element = l.pool.open.PushBack(l)
}

// Touch notes that the descriptor is in use.
func (l *Lease) Touch() {
	if l.rested.Load() != 0 {
		l.rested.Store(0)
	}
}

// End notes that the descriptor is closed.
func (l *Lease) End() {
	if l.pool == nil {
		return
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.element != nil {
		l.pool.open.Remove(l.element)
		l.element = nil
	}
}

// CloseIdle takes back the descriptors that have not been used since the last call.
func (p *Pool) CloseIdle() { p.shrink(0, 1, 1) }

// Descriptors is the number that are open.
func (p *Pool) Descriptors() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open.Len()
}

// shrink goes round the leases until only so many are left. After a use, each is spared for one round, or for
// spareDirty rounds if it would have to sync.
func (p *Pool) shrink(most, rounds int, spareDirty int64) {
	for left := rounds * p.Descriptors(); left > 0; left-- {
		l := p.nextAbove(most)
		if l == nil {
			return
		}
		rested, dirty := l.rested.Add(1), l.dirty != nil && l.dirty.Load()
		if rested > spareDirty || rested > 1 && !dirty {
			l.release()
		}
	}
}

func (p *Pool) nextAbove(most int) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Len() <= most {
		return nil
	}
	p.open.MoveToBack(p.open.Front())
	return p.open.Back().Value.(*Lease)
}

// Open implements vfs.FS.
func (p *Pool) Open(name string) (vfs.File, error) { return p.adopt(&file{path: name}, p.FS.Open) }

// Edit implements vfs.FS.
func (p *Pool) Edit(name string) (vfs.File, error) {
	f := &file{path: name, writable: true}
	f.dirty.Store(true) // The last process may have left it unsynced.
	return p.adopt(f, p.FS.Edit)
}

// Create implements vfs.FS.
func (p *Pool) Create(name string) (vfs.File, error) {
	f := &file{path: name, writable: true}
	f.fresh.Store(true)
	return p.adopt(f, p.FS.Create)
}

func (p *Pool) adopt(f *file, open func(string) (vfs.File, error)) (vfs.File, error) {
	name := f.path
	f.pool, f.lease.pool, f.lease.release, f.lease.dirty = p, p, f.release, &f.dirty
	f.lease.MakeRoom()
	var err error
	f.open, err = open(name)
	if err != nil {
		return nil, err
	}
	p.move(f, "", name)
	f.lease.Take()
	return f, nil
}

// move lists a file under another path. Either may be empty.
func (p *Pool) move(f *file, from, to string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byPath[from] = slices.DeleteFunc(p.byPath[from], func(other *file) bool { return other == f })
	if len(p.byPath[from]) == 0 {
		delete(p.byPath, from)
	}
	if to != "" {
		p.byPath[to] = append(p.byPath[to], f)
	}
}

// Remove implements vfs.FS.
func (p *Pool) Remove(name string) error {
	held, err := p.hold(name, true)
	defer held.unhold()
	if err != nil {
		return err
	}
	return p.FS.Remove(name)
}

// Rename implements vfs.FS.
func (p *Pool) Rename(from, to string) error {
	replaced, err := p.hold(to, true)
	defer replaced.unhold()
	if err != nil {
		return err
	}
	moved, err := p.hold(from, false)
	defer moved.unhold()
	if err == nil {
		err = p.FS.Rename(from, to)
	}
	for i := 0; i < len(moved) && err == nil; i++ {
		moved[i].rename(to)
	}
	return err
}

type heldFiles []*file

// hold gives the files of a name descriptors, and keeps them from losing those. If they will need them for good,
// it refuses once far too many are open, as Windows would at any time.
func (p *Pool) hold(name string, forGood bool) (held heldFiles, _ error) {
	p.mu.Lock()
	files, crowded := slices.Clone(p.byPath[name]), p.open.Len() >= p.maxFiles+p.maxFiles/2+8
	p.mu.Unlock()
	if len(files) > 0 && forGood && crowded {
		return nil, &fs.PathError{Op: "remove", Path: name, Err: errKept}
	}
	for _, f := range files {
		switch err := f.hold(); {
		case err == nil:
			held = append(held, f)
		case !errors.Is(err, fs.ErrClosed) && !errors.Is(err, vfs.ErrGone):
			return held, err
		}
	}
	return held, nil
}

func (files heldFiles) unhold() {
	for _, f := range files {
		f.holds.Add(-1)
	}
}

// Hold keeps a file's descriptor open until Unhold, for a step that must not fail half way. After an error there
// is no Unhold. A file that is no Pool's needs neither.
func Hold(f vfs.File) error {
	if pooled, ok := f.(*file); ok {
		return pooled.hold()
	}
	return nil
}

// Unhold undoes Hold.
func Unhold(f vfs.File) {
	if pooled, ok := f.(*file); ok {
		pooled.holds.Add(-1)
	}
}

type mapping struct {
	vfs.Mapping
	pool *Pool
}

func (m mapping) Close() error {
	m.pool.mappings.Add(-1)
	return m.Mapping.Close()
}
