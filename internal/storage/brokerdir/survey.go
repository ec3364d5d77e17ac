package brokerdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A survey is one full look at a partition. It reads only the files and the batches that are new.
type survey struct {
	*Partition
	now        dirListing
	listed     []listedFile
	opened     []*logFile // one for each of listed, each with a hold on its segment
	log        []*logFile // those of them that no swap file replaces
	generation int64
	topicID    string
	cut        bool // a file has lost batches in place
}

func (s *survey) release() {
	for _, f := range s.opened {
		f.seg.Release()
	}
}

// run makes what it finds the partition's state. After an error that is unchanged.
func (s *survey) run() error {
	// Read before the segments, this is never ahead of them.
	synced, err := s.checkpoint(syncedFile)
	if err != nil {
		return err
	}
	s.now, err = s.list()
	if err != nil {
		return err
	}
	err = s.openFiles()
	if !s.stoodStill() {
		return errRaced
	}
	if err != nil {
		return err
	}
	if err := s.readFiles(synced); err != nil {
		if !s.stoodStill() {
			return errRaced
		}
		return err
	}
	return s.publish()
}

func (s *survey) openFiles() error {
	s.listed = logFiles(s.now.names)
	if len(s.listed) == 0 {
		return fmt.Errorf("%w: %s has no segment; %s", errs.ErrCorrupt, s.dir, remedy)
	}
	for len(s.listed) > 1 && s.listed[1].base <= s.now.start && !s.listed[0].swap {
		s.listed = s.listed[1:]
	}
	if s.set != nil {
		s.generation = s.set.Meta.Generation
	}
	for _, l := range s.listed {
		f, err := s.openFile(l)
		if errors.Is(err, fs.ErrNotExist) {
			return errRaced
		} else if err != nil {
			return err
		}
		s.opened = append(s.opened, f)
	}
	return nil
}

func (s *survey) openFile(l listedFile) (*logFile, error) {
	path := filepath.Join(s.dir, l.name)
	file, err := s.fs.Open(path)
	if err != nil {
		return nil, err
	}
	i, known := slices.BinarySearchFunc(s.files, l.base, func(f *logFile, base int64) int { return cmp.Compare(f.seg.Base, base) })
	if known && s.files[i].continuesAs(file) {
		f := s.files[i]
		f.path = path // A swap file keeps its bytes when it takes its final name.
		f.seg.Acquire()
		return f, file.Close()
	}
	s.cut = s.cut || known && vfs.SameFile(s.files[i].file, file)
	var generation int64
	if i < len(s.files) {
		s.generation = s.set.Meta.Generation + 1
		generation = s.generation
	}
	return newLogFile(s.fs, path, file, l.base, generation), nil
}

// stoodStill reports whether the files were all the log's at one instant. A listing made while the
// cleaner renames can miss a file, and files from before and after a pass need not fit together.
func (s *survey) stoodStill() bool {
	names, err := s.fs.List(s.dir)
	if err != nil || !slices.Equal(logFiles(names), logFiles(s.now.names)) {
		return false
	}
	return !slices.ContainsFunc(s.opened, func(f *logFile) bool { return !s.stillNames(f) })
}

// readFiles checks every new batch. synced is the offset below which the broker knows none to be torn.
func (s *survey) readFiles(synced int64) error {
	var last *logFile
	replacing := false
	for i, f := range s.opened {
		if last != nil && f.seg.Base < last.tracker.End {
			if replacing {
				continue
			}
			return f.refuse(fmt.Errorf("the segment before it goes on to offset %d", last.tracker.End-1))
		}
		if err := f.readOn(i == len(s.opened)-1); err != nil {
			return err
		}
		s.log, last, replacing = append(s.log, f), f, s.listed[i].swap
	}
	if last.tracker.End < synced {
		return last.refuse(fmt.Errorf("the log ends there, though %s says that it was synced through offset %d", syncedFile, synced-1))
	}
	return nil
}

func (s *survey) publish() (err error) {
	// Read after the segments, since a broker writes it before its first batch.
	s.topicID, err = readTopicID(s.fs, s.dir)
	if err != nil {
		return err
	}
	active := s.log[len(s.log)-1]
	meta := &logmeta.Meta{
		ID: idOf(s.key), Settings: settings.Settings{KeepHistory: true}, Gaps: true, Generation: s.generation,
		Start: min(max(s.log[0].seg.Base, s.now.start), active.tracker.End), Active: active.seg.Base,
		Lineage: s.lineage(),
	}
	ledger := newLedger()
	var segments []*segment.Segment
	for _, f := range s.log {
		ledger.add(f.marks)
		segments = append(segments, f.seg)
		if f != active {
			meta.Closed = append(meta.Closed, f.tracker.Summary)
		}
	}
	next := partition.Extent{SegmentSet: partition.NewSegmentSet(s.dir, meta, segments), End: max(ledger.stableEnd(active.tracker.End), meta.Start)}
	next.Aborted = ledger.isAborted
	s.relate(next)
	if s.set != nil {
		s.set.Release()
	}
	s.seen, s.files, s.ledger, s.set, s.end = s.now, s.log, ledger, next.SegmentSet, next.End
	return nil
}
