package partition

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	pointKind = "FLRP"
	// The file has two slots of one sector each, written in turn, so that a write that fails half
	// way, or that a follower reads half way, leaves the point before it.
	slotSize      = 512
	pointFileSize = 2 * slotSize
)

// Point divides the active segment into what is known to be synced and a tail that a crash may
// have torn. Invariant: it never leads the disk, or a power cut would look like damage.
type Point struct {
	Sequence    int64  `msgpack:"sequence"`
	Instance    uint64 `msgpack:"instance"`
	MetaVersion int64  `msgpack:"meta"` // tells followers of a commit
	Life        uint64 `msgpack:"life"` // changes when bytes above the point may have been replaced

	Base    int64 `msgpack:"base"`
	Size    int64 `msgpack:"size"`
	End     int64 `msgpack:"end"` // of the log, which may lie beyond its last batch
	Headers int64 `msgpack:"headers"`
	Born    int64 `msgpack:"born"`

	// Checkpoint describes a start of the segment whose index entries are in their files, so that
	// opening need not read it.
	Checkpoint segment.Summary `msgpack:"checkpoint"`
}

type pointBytes [pointFileSize]byte

// readPointFile returns zeros for whatever of the file is missing.
func readPointFile(fsys vfs.FS, dir string) (data pointBytes, err error) {
	f, err := fsys.Open(filepath.Join(dir, PointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return data, nil
	}
	if err != nil {
		return data, err
	}
	defer f.Close()
	_, err = vfs.ReadUpTo(f, data[:], 0)
	return data, err
}

// DecodePoint returns the newer of the intact slots of a recovery point's file, or nil.
func DecodePoint(data []byte) (newest *Point) {
	for ; len(data) >= slotSize; data = data[slotSize:] {
		p, n := new(Point), int(binary.BigEndian.Uint16(data))
		if n > slotSize-2 || envelope.Unmarshal(pointKind, data[2:2+n], p) != nil || p.Size < p.Checkpoint.Size || p.Sequence < 0 {
			continue
		}
		if newest == nil || p.Sequence > newest.Sequence {
			newest = p
		}
	}
	return newest
}

func (p *Point) encode() ([]byte, error) {
	data, err := envelope.Marshal(pointKind, p)
	slot := make([]byte, slotSize)
	binary.BigEndian.PutUint16(slot, uint16(len(data)))
	copy(slot[2:], data)
	return slot, err
}

// WritePoint durably replaces the recovery point's file.
func WritePoint(fsys vfs.FS, dir string, p *Point) error {
	slot, err := p.encode()
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, PointFile), append(slot, slot...))
}

// reach moves the point to the end of what t describes, in a log that ends at end.
func (p *Point) reach(t *segment.Summary, end int64) {
	if p.Base != t.Base {
		p.Checkpoint = segment.Summary{}
	}
	p.Base, p.Size, p.End, p.Headers, p.Born = t.Base, t.Size, end, t.Headers, t.Born
}

// movePoint edits the point and rewrites its older slot, without a sync.
func (l *Log) movePoint(edit func(*Point)) error {
	l.pointMu.Lock()
	defer l.pointMu.Unlock()
	edit(&l.point)
	if l.pointFile == nil {
		return nil // The disk was full at opening; finishRecovery will write it.
	}
	l.point.Sequence++
	slot, err := l.point.encode()
	if err == nil {
		_, err = l.pointFile.WriteAt(slot, l.point.Sequence%2*slotSize)
	}
	return l.stop(err)
}
