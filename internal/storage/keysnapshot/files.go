package keysnapshot

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

const snapshotKind = "FLKS"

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
	if err := envelope.UnmarshalPadded(snapshotKind, head[:], &s.Header); err != nil {
		return nil, fmt.Errorf("%w: its header: %s", ErrDamaged, err.Error())
	}
	if min(s.Keys, s.EntryBytes, s.Slots-1, s.Start) < 0 || max(s.Keys, s.EntryBytes, s.Slots) > size || s.Size() != size {
		return nil, fmt.Errorf("%w: its %d bytes are not what its header describes", ErrDamaged, size)
	}
	s.body, s.sums = data[headerBytes:][:s.bodyBytes()], data[headerBytes+s.bodyBytes():]
	s.slotsAt, s.checked = s.Header.slotsAt(), make([]atomic.Uint32, s.blocks()/32+1)
	return s, nil
}
