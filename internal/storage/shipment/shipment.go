// Package shipment is the stream that takes a copy of a store from one instant to a later one.
//
// For each table that has changed, the stream has a Change and then that table's new batches, byte for
// byte. It says nothing of segments or indexes: the receiver makes its own.
package shipment

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Kind says how a table has changed.
type Kind uint8

// The kinds of change.
const (
	// Continued adds to what the receiver has.
	Continued Kind = iota
	// Fresh replaces it. The table is new, or its log no longer has all that followed the last shipment.
	Fresh
	// Dropped removes it.
	Dropped
)

// Change is what a shipment says of one partition.
type Change struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // It selects the short encoding.

	Name      string
	Partition int
	Kind      Kind
	// The batches that follow lie from offset From up to End, where the log then ends.
	From, End int64
	// Meta is the log's encoded metadata, without its segments. A Continued table has it only if it matters.
	Meta []byte
}

// Key names the partition.
func (c *Change) Key() manifest.Key { return manifest.Key{Name: c.Name, Partition: c.Partition} }

// DecodeMeta returns nil if the change has no metadata.
func (c *Change) DecodeMeta() (*logmeta.Meta, error) {
	if c.Meta == nil {
		return nil, nil
	}
	meta, err := logmeta.Decode(c.Meta)
	if err != nil {
		return nil, fmt.Errorf("the shipped metadata of table %s: %w", c.Key(), err)
	}
	return meta, nil
}

func (c *Change) validate() error {
	_, named := manifest.ParseKey(c.Key().String())
	if !named || c.Partition < 0 || c.Kind > Dropped || c.From < 0 || c.End < c.From || c.Kind == Fresh && c.Meta == nil {
		return fmt.Errorf("%w: a shipment's change to table %.300q contradicts itself", errs.ErrCorrupt, c.Key().String())
	}
	return nil
}

// Mark is how far one partition has been shipped.
type Mark struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // It selects the short encoding.

	Name       string
	Partition  int
	ID, CopyID uint64 // as in its metadata
	End        int64
	Epoch      uint64 // the last of its lineage
	Digest     uint64 // of its metadata
}

// Key names the partition.
func (m *Mark) Key() manifest.Key { return manifest.Key{Name: m.Name, Partition: m.Partition} }

// NewMark returns the mark of a log that has been shipped up to end, with that metadata.
func NewMark(key manifest.Key, meta *logmeta.Meta, end int64) (Mark, error) {
	// The cleaner's marks describe the sender's files. If they counted, an idle store would go on shipping.
	plain := *meta
	plain.Cleaning = logmeta.Cleaning{}
	data, err := plain.Encode()
	return Mark{
		Name: key.Name, Partition: key.Partition, ID: meta.ID, CopyID: meta.CopyID,
		End: end, Epoch: meta.Lineage[len(meta.Lineage)-1].ID, Digest: xxhash.Sum64(data),
	}, err
}

// Marks are how far a store has been shipped.
type Marks map[manifest.Key]Mark

// NewMarks is the inverse of List.
func NewMarks(list []Mark) Marks {
	marks := make(Marks, len(list))
	marks.Add(Summary{Changed: list})
	return marks
}

// List returns the marks in no order.
func (m Marks) List() []Mark { return slices.Collect(maps.Values(m)) }

// Summary is what a shipment does to the marks.
type Summary struct {
	Changed []Mark         `msgpack:"changed,omitempty"`
	Dropped []manifest.Key `msgpack:"dropped,omitempty"`
}

// IsZero reports whether the shipment changes nothing.
func (s Summary) IsZero() bool { return len(s.Changed)+len(s.Dropped) == 0 }

// Add moves the marks past a shipment.
func (m Marks) Add(s Summary) {
	for _, key := range s.Dropped {
		delete(m, key)
	}
	for _, mark := range s.Changed {
		m[mark.Key()] = mark
	}
}

// Replay is Add for a shipment of which there is only the stream.
func (m Marks) Replay(in *Reader) error {
	return in.Each(func(c *Change) error {
		meta, err := c.DecodeMeta()
		mark := m[c.Key()]
		mark.End = c.End
		if meta != nil {
			mark, err = NewMark(c.Key(), meta, c.End)
		}
		m[c.Key()] = mark
		if c.Kind == Dropped {
			delete(m, c.Key())
		}
		return err
	})
}
