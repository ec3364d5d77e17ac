package keyindex

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// FilePrefix starts a snapshot's name; its sequence number follows. Each snapshot has a name of
// its own, because Windows cannot replace a file that is mapped.
const FilePrefix = "foldlog.keys."

const snapshotKind = "FLKS"

// Path returns the path of a snapshot.
func Path(dir string, sequence int64) string {
	return filepath.Join(dir, FilePrefix+strconv.FormatInt(sequence, 10))
}

// Newest returns the highest sequence number of a snapshot in dir, or 0.
func Newest(fsys vfs.FS, dir string) (newest int64, err error) {
	names, err := fsys.List(dir)
	for _, name := range names {
		if number, ok := strings.CutPrefix(name, FilePrefix); ok {
			if n, err := strconv.ParseUint(number, 10, 62); err == nil {
				newest = max(newest, int64(n))
			}
		}
	}
	return newest, err
}

// OpenNewest opens the newest snapshot in dir, or returns nil if there is none.
func OpenNewest(fsys vfs.FS, dir string) (*Snapshot, error) {
	const tries = 5 // A writer in another process may replace it just now.
	for try := 1; ; try++ {
		sequence, err := Newest(fsys, dir)
		if sequence == 0 || err != nil {
			return nil, err
		}
		s, err := Open(fsys, Path(dir, sequence))
		if err == nil {
			s.Sequence = sequence
		}
		if !errors.Is(err, fs.ErrNotExist) || try == tries {
			return s, err
		}
	}
}

// Open maps a snapshot, of which it reads only the header.
func Open(fsys vfs.FS, path string) (*Snapshot, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	if size < headerBytes {
		return nil, fmt.Errorf("%s: %w: it is cut short", path, ErrDamaged)
	}
	m, err := f.Map(size)
	if err != nil {
		return nil, err
	}
	s, err := Decode(m.Bytes())
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), m.Close())
	}
	s.mapping = m
	return s, nil
}

// Decode returns the snapshot whose file is data, which it keeps.
func Decode(data []byte) (*Snapshot, error) {
	var head [headerBytes]byte
	if err := Guard(func() error { copy(head[:], data); return nil }); err != nil {
		return nil, err
	}
	s, size := new(Snapshot), int64(len(data))
	if err := envelope.Unmarshal(snapshotKind, head[2:min(2+int(le.Uint16(head[:])), headerBytes)], &s.Header); err != nil {
		return nil, fmt.Errorf("%w: its header: %s", ErrDamaged, err.Error())
	}
	if min(s.Keys, s.EntryBytes, s.Slots-1, s.Start) < 0 || max(s.Keys, s.EntryBytes, s.Slots) > size || s.Size() != size {
		return nil, fmt.Errorf("%w: its %d bytes are not what its header describes", ErrDamaged, size)
	}
	s.body, s.sums = data[headerBytes:][:s.bodyBytes()], data[headerBytes+s.bodyBytes():]
	s.slotsAt, s.checked = s.Header.slotsAt(), make([]atomic.Uint32, s.blocks()/32+1)
	return s, nil
}

// Prune durably removes every snapshot in dir, finished or not, but the one numbered keep.
func Prune(fsys vfs.FS, dir string, keep int64) error {
	names, err := fsys.List(dir)
	removed := false
	for _, name := range names {
		if path := filepath.Join(dir, name); strings.HasPrefix(name, FilePrefix) && path != Path(dir, keep) {
			removed, err = true, errors.Join(err, vfs.Discard(fsys, path))
		}
	}
	if removed {
		return errors.Join(err, fsys.SyncDir(dir))
	}
	return err
}
