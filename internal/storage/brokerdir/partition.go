package brokerdir

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// maxRaces bounds how often one look at a partition starts over because the broker changed it.
const maxRaces = 200

var errRaced = errors.New("the broker keeps replacing segments; try again")

// Partition is a broker's partition as a read_committed consumer gets it. It is a partition.Source.
type Partition struct {
	fs  vfs.FS
	dir string
	key manifest.Key

	mu     sync.Mutex
	seen   dirListing // that files were chosen from; zero after a failure, so that the next look is a full one
	files  []*logFile // set holds their segments
	ledger *ledger
	set    *partition.SegmentSet // nil after Close
	end    int64

	indexedEnd int64 // the log's end when Meta.CopyID last changed
	rewrites   int   // how often the log was seen to change its past with no election to show for it
}

// A dirListing is what is cheap to find out, and changes when the broker rolls, deletes, cleans or trims.
type dirListing struct {
	start, cleaned int64
	names          []string
}

func (g dirListing) equal(other dirListing) bool {
	return g.start == other.start && g.cleaned == other.cleaned && slices.Equal(g.names, other.names)
}

// Open reads and checks the whole of the partition in dir. Magic 0 or 1 is errors.ErrUnsupported.
func Open(fsys vfs.FS, dir string, key manifest.Key) (*Partition, error) {
	p := &Partition{fs: fsys, dir: dir, key: key}
	if err := p.reload(); err != nil {
		return nil, err
	}
	return p, nil
}

// Pin implements partition.Source. The view ends where the first open transaction begins.
func (p *Partition) Pin() (partition.Extent, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set == nil {
		return partition.Extent{}, p.errClosed()
	}
	p.set.Acquire()
	return partition.Extent{SegmentSet: p.set, End: p.end}, nil
}

// Refresh implements partition.Source.
func (p *Partition) Refresh() (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set == nil {
		return false, p.errClosed()
	}
	set, end := p.set, p.end
	var err error
	if !p.advance() {
		p.seen = dirListing{}
		err = p.reload()
	}
	return p.set != set || p.end != end, err
}

// advance reads on in the active segment, and reports whether that was all there was to do. It
// leaves any failure for a full look to meet again, and to explain.
func (p *Partition) advance() bool {
	active := p.files[len(p.files)-1]
	if now, err := p.list(); err != nil || !now.equal(p.seen) || !p.stillNames(active) {
		return false
	}
	marks, epochs, holeEnd := len(active.marks), len(active.epochs), active.holeEnd
	if active.readOn(true) != nil || len(active.epochs) != epochs || active.holeEnd != holeEnd {
		return false
	}
	p.ledger.add(active.marks[marks:])
	p.end = max(p.ledger.stableEnd(active.tracker.End), p.set.Meta.Start)
	return true
}

// list lists the files last. A broker forgets a log's start once it has deleted what lay below.
func (p *Partition) list() (g dirListing, err error) {
	g.start, err = p.checkpoint(startsFile)
	if err != nil {
		return g, err
	}
	g.cleaned, err = p.checkpoint(cleanedFile)
	if err != nil {
		return g, err
	}
	g.names, err = p.fs.List(p.dir)
	return g, err
}

func (p *Partition) checkpoint(name string) (int64, error) {
	return readOffset(p.fs, filepath.Join(filepath.Dir(p.dir), name), p.key)
}

// stillNames reports whether f's path leads to f, uncut.
func (p *Partition) stillNames(f *logFile) bool {
	file, err := p.fs.Open(f.path)
	if err != nil {
		return false
	}
	defer file.Close()
	return f.continuesAs(file)
}

func (p *Partition) reload() error {
	for range maxRaces {
		s := &survey{Partition: p}
		err := s.run()
		s.release()
		if !errors.Is(err, errRaced) {
			return err
		}
	}
	return fmt.Errorf("%s: %w", p.dir, errRaced)
}

// Close implements partition.Source.
func (p *Partition) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set != nil {
		p.set.Release()
		p.set, p.files = nil, nil
	}
	return nil
}

func (p *Partition) errClosed() error {
	return fmt.Errorf("%w: %s is no longer open", errs.ErrClosed, p.dir)
}
