// Package logmeta is what a log records about itself beside its segments: its metadata, with the
// cleaner's marks and the lineage, and its recovery point.
package logmeta

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// File is the metadata's name in a log's directory.
const File = "foldlog.meta"

const metaKind = "FLTM"

// Meta lists a log's segments, and holds all else that must change together with that list.
//
// Replacing its file is the log's one commit point. A roll, a deletion and a swap each prepare
// their files first, then replace the metadata, and only then remove what it no longer lists. A
// crash therefore leaves the old log or the new one, and recovery only has to finish the removals.
// A Meta that readers can see is never changed: an update edits a clone.
type Meta struct {
	// ID is the table's id in the manifest. A backup keeps it.
	ID uint64 `msgpack:"id"`
	// CopyID names these very files. A backup or a repair gets a new one, so that it ignores the
	// recovery point and the key index of the files that it came from.
	CopyID uint64 `msgpack:"instance"`
	// Version counts the updates.
	Version int64 `msgpack:"version"`
	// Settings are as the user gave them, without defaults.
	Settings settings.Settings `msgpack:"settings"`
	// Stated are the settings as a Kafka client last gave them, to be read back. The engine ignores them.
	Stated map[string]string `msgpack:"stated,omitempty"`

	// Start is the first offset that may be read. It may lie inside the first segment.
	Start int64 `msgpack:"start"`
	// Trims are the last moves of Start, oldest first.
	Trims []Trim `msgpack:"trims,omitempty"`
	// Closed describes the segments that no longer grow, oldest first.
	Closed []segment.Summary `msgpack:"closed"`
	// Active is the base offset of the segment that takes appends.
	Active int64 `msgpack:"active"`
	// JitterSeed decides by how much the active segment rolls early.
	JitterSeed uint64 `msgpack:"dice"`
	// Gaps says that appends may skip offsets, as a replica's do.
	Gaps bool `msgpack:"gaps"`
	// Generation counts the swaps. It tells a cleaned segment from the one whose name it takes.
	Generation int64 `msgpack:"generation"`

	Cleaning Cleaning `msgpack:"cleaning"`
	Lineage  Lineage  `msgpack:"lineage"`
	Replica  Replica  `msgpack:"replica,omitempty"`

	// Expiry says how far expired values have been given their tombstones.
	Expiry Expiry `msgpack:"expiry,omitempty"`

	// Producers is the state of idempotent producers, made by the batches below ProducersEnd.
	Producers    []Producer `msgpack:"producers,omitempty"`
	ProducersEnd int64      `msgpack:"producers_end,omitempty"`
}

// New returns the metadata of an empty log.
func New(env vfs.Env, s settings.Settings) *Meta {
	return &Meta{ID: env.NewID(), CopyID: env.NewID(), Settings: s, JitterSeed: env.Rand(), Lineage: Lineage{{ID: env.NewID()}}}
}

// Clone returns a copy whose Closed and Lineage may be changed.
func (m *Meta) Clone() *Meta {
	c := *m
	c.Closed, c.Lineage = slices.Clone(m.Closed), slices.Clone(m.Lineage)
	return &c
}

// Lists reports whether the segment (base, generation) is part of the log.
func (m *Meta) Lists(base, generation int64) bool {
	g, ok := m.GenerationAt(base)
	return ok && g == generation
}

// GenerationAt returns the generation of the segment with a base offset, if the log has one.
func (m *Meta) GenerationAt(base int64) (int64, bool) {
	if i, ok := m.ClosedAt(base); ok {
		return m.Closed[i].Generation, true
	}
	return 0, base == m.Active
}

// ClosedAt returns the index in Closed of the segment with a base offset, if there is one.
func (m *Meta) ClosedAt(base int64) (int, bool) {
	return slices.BinarySearchFunc(m.Closed, base, func(s segment.Summary, base int64) int { return cmp.Compare(s.Base, base) })
}

// Read reads and checks the metadata in dir.
func Read(fsys vfs.FS, dir string) (*Meta, error) {
	path := filepath.Join(dir, File)
	data, err := vfs.ReadFile(fsys, path, envelope.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing; check that its disk is mounted, or %s", errs.ErrCorrupt, path, segment.Remedy)
	}
	if err != nil {
		return nil, err
	}
	m, err := Decode(data)
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, fmt.Errorf("%s: %w; %s", path, err, segment.Remedy)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Decode is the parser behind Read.
func Decode(data []byte) (*Meta, error) {
	m := new(Meta)
	if err := envelope.Unmarshal(metaKind, data, m); err != nil {
		return nil, err
	}
	end := int64(0)
	ordered := len(m.Lineage) > 0 && m.Start >= 0
	for _, s := range m.Closed {
		ordered, end = ordered && s.Base >= end, max(s.End, s.Base+1)
	}
	if !ordered || m.Active < end || m.Settings.Validate() != nil {
		return nil, fmt.Errorf("%w: it contradicts itself", errs.ErrCorrupt)
	}
	return m, nil
}

// Encode returns the contents of the metadata's file.
func (m *Meta) Encode() ([]byte, error) { return envelope.Marshal(metaKind, m) }

// Write replaces the metadata in dir, as vfs.ReplaceFile does.
func Write(fsys vfs.FS, dir string, m *Meta) error {
	data, err := m.Encode()
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, File), data)
}

// Size is at least the size of the metadata's file.
func (m *Meta) Size() int64 {
	const fixed, perSegment, perEpoch, perProducer = 8 << 10, 128, 32, 320
	return int64(fixed + len(m.Closed)*perSegment + len(m.Lineage)*perEpoch + len(m.Producers)*perProducer)
}

// Predates reports whether m lacks a trim or a cleaning that other has had.
func (m *Meta) Predates(other *Meta) bool {
	return m.Start < other.Start || m.Generation < other.Generation ||
		m.Cleaning.ExactFrom() < other.Cleaning.ExactFrom() || m.Cleaning.DeleteFloor() < other.Cleaning.DeleteFloor()
}
