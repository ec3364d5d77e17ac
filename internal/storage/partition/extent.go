package partition

import (
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// SegmentSet is a log's segments and metadata between two updates of the metadata. Only its last
// segment grows, and all stay readable while the set has a holder.
type SegmentSet struct {
	Dir      string
	Meta     *logmeta.Meta
	Settings settings.Settings  // with defaults
	Segments []*segment.Segment // never empty; the last is the active one

	// Aborted, on a broker's log, reports whether a transactional batch was rolled back.
	Aborted func(b batch.Batch) bool

	refs       refs.Count
	superseded atomic.Bool
	onGarbage  func() // called when a release leaves files to remove
}

// NewSegmentSet returns a set with one holder. It takes a hold of its own on each segment.
func NewSegmentSet(dir string, meta *logmeta.Meta, segments []*segment.Segment) *SegmentSet {
	for _, s := range segments {
		s.Acquire()
	}
	return &SegmentSet{Dir: dir, Meta: meta, Settings: meta.Settings.WithDefaults(), Segments: segments}
}

// Acquire adds a holder. The caller must be one already.
func (s *SegmentSet) Acquire() { s.refs.Acquire() }

// Release removes a holder.
func (s *SegmentSet) Release() {
	if !s.refs.Release() {
		return
	}
	freed := false
	for _, seg := range s.Segments {
		freed = seg.Release() || freed
	}
	if freed && s.onGarbage != nil {
		s.onGarbage()
	}
}

// Superseded reports whether the Log that made the set has a newer one.
func (s *SegmentSet) Superseded() bool { return s.superseded.Load() }

// Active returns the last segment.
func (s *SegmentSet) Active() *segment.Segment { return s.Segments[len(s.Segments)-1] }

// Find returns the index of the last segment whose base is at most offset, or else 0.
func (s *SegmentSet) Find(offset int64) int {
	// The search has no branch on the data, which a random read would mispredict every other time.
	low, offset := 0, max(offset, 0)
	for n := len(s.Segments); n > 1; n -= n / 2 {
		reached := ^(offset - s.Segments[low+n/2].Base) >> 63
		low += n / 2 & int(reached)
	}
	return low
}

// Summaries describes every segment, the active one last.
func (s *SegmentSet) Summaries() []segment.Summary {
	closed := s.Meta.Closed
	return append(closed[:len(closed):len(closed)], s.Active().Summary())
}

// Bytes is the size of all batches.
func (s *SegmentSet) Bytes() (n int64) {
	for _, seg := range s.Segments {
		n += seg.Size()
	}
	return n
}

// Hidden reports whether readers skip b: a marker, or data of an aborted transaction.
func (s *SegmentSet) Hidden(b batch.Batch) bool {
	return b.Control() || s.Aborted != nil && b.Transactional() && s.Aborted(b)
}

// Extent is a log as of one instant: the records of a set from its start up to End.
type Extent struct {
	*SegmentSet
	End int64
}

// Start is the first offset that may be read.
func (e Extent) Start() int64 { return e.Meta.Start }

// Holds reports whether the log has the offsets below end as the given epoch made them.
// A replica may never have seen the epochs before its start, and has nothing of them to get wrong.
func (e Extent) Holds(epoch uint64, end int64) bool {
	return e.Meta.Lineage.Holds(epoch, end, e.End) || end <= e.Start() && e.Meta.SharesTopic(epoch)
}

// OffsetAt returns the offset of the first record whose time is ms or later, or else End.
func (e Extent) OffsetAt(ms int64) (int64, error) {
	for i := e.Find(e.Start()); i < len(e.Segments); i++ {
		seg := e.Segments[i]
		sum := seg.Summary()
		if sum.Size == 0 || sum.MaxTime < ms {
			continue
		}
		found := int64(-1)
		err := Extent{e.SegmentSet, min(e.End, sum.End)}.Each(seg.OffsetBefore(ms), func(r *Reader) bool {
			if r.Time >= ms && !batch.Reserved(r.Key) {
				found = r.Offset
			}
			return found < 0
		})
		if err != nil || found >= 0 {
			return found, err
		}
	}
	return e.End, nil
}

// Source is a log that can be read: a Log, a Follower, or a broker's partition.
type Source interface {
	// Pin returns the log as last seen, for the caller to Release; after Close it is ErrClosed.
	Pin() (Extent, error)
	// Refresh looks for what another process has written, and reports whether Pin may differ.
	Refresh() (bool, error)
	Close() error
}
