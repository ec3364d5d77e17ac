package partition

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

// The names of a partition's own files.
const (
	MetaFile   = "foldlog.meta"
	PointFile  = "foldlog.recovery"
	WriterFile = "foldlog.writer" // locked while the log is open for writing
	TornPrefix = "foldlog.torn."  // then the offset and the time at which a tail was set aside

	metaKind = "FLTM"
)

// Meta is a log's metadata. Replacing its file is the commit point of a roll, a deletion and a
// swap. A published Meta is never changed.
type Meta struct {
	ID       uint64            `msgpack:"id"`       // as the manifest lists the table
	Instance uint64            `msgpack:"instance"` // of these files; a backup or a repair makes a new one
	Version  int64             `msgpack:"version"`  // counts commits
	Settings settings.Settings `msgpack:"settings"` // as given, without defaults

	Start      int64             `msgpack:"start"`
	Closed     []segment.Summary `msgpack:"closed"`
	Active     int64             `msgpack:"active"`     // base offset
	Dice       uint64            `msgpack:"dice"`       // decides the active segment's jitter
	Gaps       bool              `msgpack:"gaps"`       // appends may skip offsets
	Generation int64             `msgpack:"generation"` // counts swaps

	Cleaning Cleaning `msgpack:"cleaning"`
	Lineage  Lineage  `msgpack:"lineage"`
	Replica  Replica  `msgpack:"replica,omitempty"`

	// Producers is the state of idempotent producers, made by the batches below ProducersEnd.
	Producers    []Producer `msgpack:"producers,omitempty"`
	ProducersEnd int64      `msgpack:"producers_end,omitempty"`
}

// Cleaning is what the cleaner has done. Every offset here is an exclusive bound, and only rises.
type Cleaning struct {
	// Below CleanedEnd each key has one record. Below ErasedEnd no erasure's past is left.
	CleanedEnd int64 `msgpack:"cleaned_end"`
	ErasedEnd  int64 `msgpack:"erased_end"`
	// TrimmedErasureEnd lies above the erasures that the log's start passed while their past was
	// still in the files. Replay begins at the start, and would not find them.
	TrimmedErasureEnd int64 `msgpack:"trimmed_erasure_end,omitempty"`

	// RemovedEnd is one above the highest tombstone removed. A reader that saw a value, and has not
	// reached RemovedEnd, may never see its delete.
	RemovedEnd int64 `msgpack:"removed_end"`
	// KeptEnd is RemovedEnd as it stood when it last rose past CleanedEnd, by an erasure's expiry.
	// Tombstones below it stay until RemovedEnd rises again, or no reader could tell that they went.
	KeptEnd int64 `msgpack:"kept_end"`

	// Records have been dropped only for the sake of later ones below ShadowEnd, whose times are
	// at most ShadowTime. So a view of the past is whole from those on.
	ShadowEnd  int64 `msgpack:"shadow_end"`
	ShadowTime int64 `msgpack:"shadow_time"`
}

// Producer is an idempotent producer's epoch and its last batches, oldest first.
type Producer struct {
	ID      int64           `msgpack:"id"`
	Epoch   int16           `msgpack:"epoch"`
	Batches []ProducedBatch `msgpack:"batches"`
}

// ProducedBatch is where a producer's batch went.
type ProducedBatch struct {
	Sequence   int32 `msgpack:"sequence"`
	BaseOffset int64 `msgpack:"base"`
	LastOffset int64 `msgpack:"last"`
}

// NewMeta returns the metadata of an empty log.
func NewMeta(env vfs.Env, s settings.Settings) *Meta {
	return &Meta{ID: env.NewID(), Instance: env.NewID(), Settings: s, Dice: env.Rand(), Lineage: Lineage{{ID: env.NewID()}}}
}

// Clone returns a copy whose Closed and Lineage may be changed.
func (m *Meta) Clone() *Meta {
	c := *m
	c.Closed, c.Lineage = slices.Clone(m.Closed), slices.Clone(m.Lineage)
	return &c
}

// Lists reports whether the segment (base, generation) is part of the log.
func (m *Meta) Lists(base, generation int64) bool {
	g, ok := m.generationAt(base)
	return ok && g == generation
}

func (m *Meta) generationAt(base int64) (int64, bool) {
	if i, ok := m.closedAt(base); ok {
		return m.Closed[i].Generation, true
	}
	return 0, base == m.Active
}

func (m *Meta) closedAt(base int64) (int, bool) {
	return slices.BinarySearchFunc(m.Closed, base, func(s segment.Summary, base int64) int { return cmp.Compare(s.Base, base) })
}

// ReadMeta reads and checks the metadata in dir.
func ReadMeta(fsys vfs.FS, dir string) (*Meta, error) {
	path := filepath.Join(dir, MetaFile)
	data, err := vfs.ReadFile(fsys, path, envelope.MaxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing; check that its disk is mounted, or %s", errs.ErrCorrupt, path, segment.Remedy)
	}
	if err != nil {
		return nil, err
	}
	m, err := DecodeMeta(data)
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, fmt.Errorf("%s: %w; %s", path, err, segment.Remedy)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// DecodeMeta is the parser behind ReadMeta.
func DecodeMeta(data []byte) (*Meta, error) {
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

// WriteMeta replaces the metadata in dir, as vfs.ReplaceFile does.
func WriteMeta(fsys vfs.FS, dir string, m *Meta) error {
	data, err := envelope.Marshal(metaKind, m)
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(dir, MetaFile), data)
}
