package logmeta

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// RecoveryFile is the recovery point's name in a log's directory.
const RecoveryFile = "foldlog.recovery"

const (
	recoveryKind = "FLRP"
	// The file has two slots of one sector each, written in turn. A write that fails half way, or
	// that a follower reads half way, then leaves the point before it.
	slotSize = 512
)

// RecoveryPoint divides the active segment into what is known to be synced and a tail that a crash
// may have torn.
//
// A bad batch below the point is damage, and one above it is a torn write. The point is written
// after each sync of the segment and never before, so it may lag the disk and never leads it;
// otherwise a power cut would look like damage. Followers in other processes poll it, which is how
// they learn of new records and new metadata.
type RecoveryPoint struct {
	// Sequence counts the writes of the file, and picks the slot.
	Sequence int64 `msgpack:"sequence"`
	// CopyID and MetaVersion are those of the latest metadata.
	CopyID      uint64 `msgpack:"instance"`
	MetaVersion int64  `msgpack:"meta"`
	// WriterSession changes when a writer starts or undoes a write. A follower that has read beyond
	// the point then knows that those bytes may have been replaced.
	WriterSession uint64 `msgpack:"life"`

	// These describe the synced part of the segment, as the same fields of a segment.Summary do.
	// End is the log's, which may lie beyond its last batch.
	Base    int64 `msgpack:"base"`
	Size    int64 `msgpack:"size"`
	End     int64 `msgpack:"end"`
	Headers int64 `msgpack:"headers"`
	Born    int64 `msgpack:"born"`

	// Checkpoint describes a first part of the segment whose index entries are in their files, so
	// that opening need not read that part.
	Checkpoint segment.Summary `msgpack:"checkpoint"`
}

// RecoveryBytes is the whole of a recovery point's file. Comparing two is the cheap way to see a change.
type RecoveryBytes [2 * slotSize]byte

// ReadRecoveryFile returns zeros for whatever of the file in dir is missing.
func ReadRecoveryFile(fsys vfs.FS, dir string) (data RecoveryBytes, err error) {
	f, err := fsys.Open(filepath.Join(dir, RecoveryFile))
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

// DecodeRecoveryPoint returns the newer of the intact slots of a recovery point's file, or nil.
func DecodeRecoveryPoint(data []byte) (newest *RecoveryPoint) {
	for ; len(data) >= slotSize; data = data[slotSize:] {
		p, n := new(RecoveryPoint), int(binary.BigEndian.Uint16(data))
		if n > slotSize-2 || envelope.Unmarshal(recoveryKind, data[2:2+n], p) != nil || p.Size < p.Checkpoint.Size || p.Sequence < 0 {
			continue
		}
		if newest == nil || p.Sequence > newest.Sequence {
			newest = p
		}
	}
	return newest
}

func (p *RecoveryPoint) encode() ([]byte, error) {
	data, err := envelope.Marshal(recoveryKind, p)
	slot := make([]byte, slotSize)
	binary.BigEndian.PutUint16(slot, uint16(len(data)))
	copy(slot[2:], data)
	return slot, err
}

// FirstPoint returns the recovery point of a new log, whose active segment is empty.
func (m *Meta) FirstPoint() *RecoveryPoint {
	return &RecoveryPoint{CopyID: m.CopyID, MetaVersion: m.Version, Base: m.Active, End: m.Active}
}

// EncodeFile returns the contents of a file that has the point in both slots.
func (p *RecoveryPoint) EncodeFile() ([]byte, error) {
	slot, err := p.encode()
	return append(slot, slot...), err
}

// WriteRecoveryPoint durably replaces the recovery point's file in dir.
func WriteRecoveryPoint(fsys vfs.FS, dir string, p *RecoveryPoint) error {
	data, err := p.EncodeFile()
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, RecoveryFile), data)
}

// WriteNext gives the point its next sequence number, and overwrites the older slot of its file. It
// does not sync.
func (p *RecoveryPoint) WriteNext(f vfs.File) error {
	p.Sequence++
	slot, err := p.encode()
	if err != nil {
		return err
	}
	_, err = f.WriteAt(slot, p.Sequence%2*slotSize)
	return err
}

// Advance moves the point to the end of what synced describes, in a log that ends at end.
func (p *RecoveryPoint) Advance(synced *segment.Summary, end int64) {
	if p.Base != synced.Base {
		p.Checkpoint = segment.Summary{}
	}
	p.Base, p.Size, p.End, p.Headers, p.Born = synced.Base, synced.Size, end, synced.Headers, synced.Born
}
