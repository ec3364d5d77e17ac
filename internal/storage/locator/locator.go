// Package locator says where in its segment each record lies, and what its checksum is, so that one record
// can be read and trusted without the rest of its batch. A locator is a cache of its segment.
//
// The key index holds offsets alone, and finds the records through locators. That is why cleaning, which
// moves records, does not outdate it.
package locator

import (
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// ErrDamaged is a locator that cannot be trusted. The remedy is to build it again from its segment.
var ErrDamaged = errors.New("a segment's locator is damaged")

// Hint is where in its segment a record lies, until a swap moves it.
type Hint struct {
	Batch  uint32 // position in the segment
	Record uint32 // position in the batch's payload, after decompression
	Check  uint32
}

// Check is a record's checksum. It covers the time too, as that comes from the batch's header.
func Check(raw []byte, ms int64) uint32 { return batch.CRC(0, raw) ^ uint32(ms) ^ uint32(ms>>32) }

// Position is where in its segment the record starts, unless its batch is compressed.
func (h Hint) Position() uint32 { return h.Batch + batch.HeaderSize + h.Record }

// A locator's file is a header, and then lines in offset order. A line is one cache line, and has up to
// eight records: the first in full, and each other as a step from the one before.
const (
	fileKind    = "FLLC"
	headerBytes = 256
	lineBytes   = 64

	// These are the fields of a line: the first record's offset in the segment, and its hint.
	atOffset, atBatch, atRecord, atCheck = 0, 4, 8, 12
	atSteps, atSum                       = 16, 60

	// A step is two bytes, then the number of offsets skipped if there are any, then the record's checksum.
	// Above these flags it has the distance from the last record, or from the last batch. Zero ends the line.
	stepNewBatch = 1
	stepSkips    = 2
	stepShift    = 2
	stepBytes    = 6
)

var le = binary.LittleEndian

// Header says which batches a locator covers: a first part of one segment.
type Header struct {
	CopyID uint64 `msgpack:"instance"` // of the log's files
	Epoch  uint64 `msgpack:"epoch"`    // that vouches for the offsets below End

	// These are as in the segment's summary, of the part that is covered.
	Base       int64  `msgpack:"base"`
	Generation int64  `msgpack:"generation"`
	End        int64  `msgpack:"end"`
	Size       int64  `msgpack:"size"`
	Headers    uint32 `msgpack:"headers"`

	ID    uint64 `msgpack:"id"`    // It tells this file's lines from those of another.
	First int64  `msgpack:"first"` // the offset of the first record
	Lines int64  `msgpack:"lines"`
}

func (h *Header) fileBytes() int64 { return headerBytes + h.Lines*lineBytes }

func (h *Header) sum(line []byte, n int64) uint32 {
	return uint32(xxhash.Sum64(line[:atSum]) + h.ID + uint64(n))
}

// Locator is an immutable view of a locator's file. A nil one covers nothing.
type Locator struct {
	Header
	region *vfs.Region
	// density is the lines for each offset, times 2^32, and stride the segment's bytes for each.
	density, stride uint64
}

func newLocator(h Header, region *vfs.Region) *Locator {
	span := uint64(max(h.End-h.First, 1))
	return &Locator{Header: h, region: region, density: (uint64(h.Lines)<<32 + span - 1) / span, stride: uint64(h.Size) << 32 / span}
}

// Covers reports whether the locator knows of an offset, or of its absence.
func (l *Locator) Covers(offset int64) bool { return l != nil && offset < l.End }

// guess is the offset's line if all lines span as many offsets.
func (l *Locator) guess(offset int64) int64 {
	return min(int64(uint64(offset-l.First)*l.density>>32), l.Lines-1)
}

// Line returns where the line lies that Find will probably need, for prefetching.
func (l *Locator) Line(offset int64) (memory []byte, at int64) {
	return l.region.Memory(), headerBytes + l.guess(offset)*lineBytes
}

// GuessPosition is where a record lies if all are of one size.
func (l *Locator) GuessPosition(offset int64) int64 {
	return int64(uint64(offset-l.First) * l.stride >> 32)
}

// Find returns a record's hint, and must run under vfs.Guard. It checks nothing, since a wrong hint fails the
// record's own checksum. So false proves nothing.
func (l *Locator) Find(offset int64) (Hint, bool) {
	hint, found, _ := l.search(offset, false)
	return hint, found
}

// Has reports for certain whether the segment has a record at an offset that the locator covers.
func (l *Locator) Has(offset int64) (found bool, _ error) {
	err := vfs.Guard(func() (err error) {
		_, found, err = l.search(offset, true)
		return err
	})
	return found, err
}

// search interpolates, which mostly takes one line, and bisects where that gets nowhere.
func (l *Locator) search(offset int64, verify bool) (Hint, bool, error) {
	const interpolations = 4
	low, high, lowOffset, highOffset := int64(0), l.Lines, l.First, l.End
	for n, tries := l.guess(offset), 1; low < high && offset >= lowOffset && offset < highOffset; tries++ {
		line, err := l.region.Slice(headerBytes+n*lineBytes, lineBytes)
		if err != nil {
			return Hint{}, false, err
		}
		if verify && l.sum(line, n) != le.Uint32(line[atSum:]) {
			return Hint{}, false, ErrDamaged
		}
		if first := l.Base + int64(le.Uint32(line[atOffset:])); first > offset {
			high, highOffset = n, first
		} else if hint, reached := walk((*[lineBytes]byte)(line), first, offset); reached >= offset {
			return hint, reached == offset, nil
		} else {
			low, lowOffset = n+1, reached+1
		}
		n = (low + high) / 2
		if tries < interpolations && highOffset > lowOffset {
			n = low + (offset-lowOffset)*(high-low)/(highOffset-lowOffset)
		}
	}
	return Hint{}, false, nil
}

// walk returns the line's first record at or after an offset, or else its last.
func walk(line *[lineBytes]byte, first, offset int64) (h Hint, reached int64) {
	h.Batch, h.Record = le.Uint32(line[atBatch:]), le.Uint32(line[atRecord:])
	at := atSteps
	for reached = first; reached < offset && at+stepBytes <= atSum; reached++ {
		step := uint32(le.Uint16(line[at:]))
		if step == 0 {
			break
		}
		if step&stepNewBatch != 0 {
			h.Batch, h.Record = h.Batch+step>>stepShift, 0
		} else {
			h.Record += step >> stepShift
		}
		if step&stepSkips != 0 {
			skipped, n := binary.Uvarint(line[at+2 : atSum-4])
			reached, at = reached+int64(uint32(skipped)), at+max(n, 0)
		}
		at += stepBytes
	}
	h.Check = le.Uint32(line[at-4:])
	return h, reached
}

// Verify checks every line.
func (l *Locator) Verify() error { return l.EachOffset(func(int64) {}) }

// EachOffset checks every line, and visits the offsets of the records. All are in [Base, End).
func (l *Locator) EachOffset(visit func(int64)) error {
	return vfs.Guard(func() error {
		for n := range l.Lines {
			line, err := l.region.Slice(headerBytes+n*lineBytes, lineBytes)
			if err != nil {
				return err
			}
			if l.sum(line, n) != le.Uint32(line[atSum:]) {
				return ErrDamaged
			}
			first := l.Base + int64(le.Uint32(line[atOffset:]))
			for next := first; ; {
				_, offset := walk((*[lineBytes]byte)(line), first, next)
				if offset < l.Base || offset >= l.End {
					return ErrDamaged
				}
				if offset < next {
					break
				}
				visit(offset)
				next = offset + 1
			}
		}
		return nil
	})
}
