// Package batch reads and writes Kafka's record batch, version 2.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// Positions of the header's fields.
const (
	atLength      = 8
	atLeaderEpoch = 12
	atMagic       = 16
	atCRC         = 17
	atAttributes  = 21
	atLastDelta   = 23
	atBaseTime    = 27
	atMaxTime     = 35
	atProducerID  = 43
	atEpoch       = 51
	atSequence    = 53
	atCount       = 57

	// HeaderSize is the size of a batch with no records.
	HeaderSize = 61
	// FrameSize is the size of the header's first part, which the CRC does not cover.
	FrameSize = atAttributes

	magic = 2
)

// Bits of the attributes field.
const (
	codecMask        = 0x07
	attrAppendTime   = 0x08
	attrTransaction  = 0x10
	attrControl      = 0x20
	attrDeleteMarked = 0x40
)

// What can be wrong with a batch. Callers add the sentinel that fits where the bytes came from.
var (
	ErrShort     = errors.New("the batch is cut short")
	ErrChecksum  = errors.New("the batch fails its checksum")
	ErrOldFormat = errors.New("only record batches of magic 2 (Kafka 0.11 and later) are supported")
	ErrMalformed = errors.New("the batch is malformed")
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// CRC extends a CRC-32C with data.
func CRC(crc uint32, data []byte) uint32 { return crc32.Update(crc, castagnoli, data) }

// Batch is an encoded batch. The header's accessors need only its first HeaderSize bytes.
type Batch []byte

// Peek checks the header at the start of data, and returns it. The rest need not be there.
func Peek(data []byte) (Batch, error) {
	if len(data) > atMagic && data[atMagic] < magic && be.Uint32(data[atLength:]) != 0 {
		return nil, fmt.Errorf("magic %d: %w", data[atMagic], ErrOldFormat)
	}
	if len(data) < HeaderSize {
		return nil, ErrShort
	}
	b := Batch(data[:HeaderSize])
	switch {
	case b.Size() < HeaderSize || b.Size() > math.MaxInt32:
		return nil, fmt.Errorf("%w: its size is %d", ErrMalformed, b.Size())
	case b[atMagic] != magic:
		return nil, fmt.Errorf("%w: its magic is %d", ErrMalformed, b[atMagic])
	case b.BaseOffset() < 0 || b.NextOffset() <= b.BaseOffset():
		return nil, fmt.Errorf("%w: its offsets are %d to %d", ErrMalformed, b.BaseOffset(), b.LastOffset())
	}
	return b, nil
}

// Parse returns the batch at the start of data, if it is whole and passes its checksum.
func Parse(data []byte) (Batch, error) {
	b, err := Peek(data)
	if err != nil {
		return nil, err
	}
	if b.Size() > int64(len(data)) {
		return nil, ErrShort
	}
	b = First(data)
	if !b.Valid() {
		return nil, ErrChecksum
	}
	return b, nil
}

// First returns the batch at the start of data, which is known to hold whole batches.
func First(data []byte) Batch { return data[:Batch(data).Size()] }

// Valid reports whether the whole batch passes its checksum.
func (b Batch) Valid() bool { return CRC(0, b[atAttributes:]) == b.Checksum() }

// Size is the size of the whole batch, by its header.
func (b Batch) Size() int64 { return int64(be.Uint32(b[atLength:])) + atLeaderEpoch }

// BaseOffset is the first offset that the batch was given; compaction may have removed its record.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b)) }

// LastOffset is the last offset that the batch was given.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.int32(atLastDelta)) }

// NextOffset is the offset after the batch.
func (b Batch) NextOffset() int64 { return b.LastOffset() + 1 }

// LeaderEpoch is the partition leader epoch.
func (b Batch) LeaderEpoch() int32 { return b.int32(atLeaderEpoch) }

// Checksum is the stored CRC-32C.
func (b Batch) Checksum() uint32 { return be.Uint32(b[atCRC:]) }

// Codec is the compression of the records.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// LogAppendTime reports whether every record's time is MaxTime.
func (b Batch) LogAppendTime() bool { return b.attributes()&attrAppendTime != 0 }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.attributes()&attrTransaction != 0 }

// Control reports whether the batch holds a marker instead of data.
func (b Batch) Control() bool { return b.attributes()&attrControl != 0 }

// DeleteHorizon is the time from which the cleaner may remove the batch's tombstones, if it has set one.
func (b Batch) DeleteHorizon() (int64, bool) {
	return b.BaseTime(), b.attributes()&attrDeleteMarked != 0
}

// BaseTime is the time that the records' times are relative to, in milliseconds.
func (b Batch) BaseTime() int64 { return int64(be.Uint64(b[atBaseTime:])) }

// MaxTime is the largest time of a record, in milliseconds.
func (b Batch) MaxTime() int64 { return int64(be.Uint64(b[atMaxTime:])) }

// Producer identifies an idempotent producer's batch; its ID is negative for any other.
func (b Batch) Producer() Producer {
	return Producer{int64(be.Uint64(b[atProducerID:])), int16(be.Uint16(b[atEpoch:])), b.int32(atSequence)}
}

// Count is the number of records, by the header.
func (b Batch) Count() int32 { return b.int32(atCount) }

// SetBaseOffset gives the batch its offsets and leader epoch 0. The checksum covers neither.
func (b Batch) SetBaseOffset(base int64) {
	be.PutUint64(b, uint64(base))
	be.PutUint32(b[atLeaderEpoch:], 0)
}

// Rebrand names the batch's producer and whether it is in a transaction, and renews the checksum.
func (b Batch) Rebrand(p Producer, transactional bool) {
	attributes := b.attributes() &^ attrTransaction
	if transactional {
		attributes |= attrTransaction
	}
	be.PutUint16(b[atAttributes:], attributes)
	b.setProducer(p)
	b.seal()
}

// SetMaxTime corrects the header's largest time, and renews the checksum.
func (b Batch) SetMaxTime(ms int64) {
	be.PutUint64(b[atMaxTime:], uint64(ms))
	b.seal()
}

func (b Batch) setProducer(p Producer) {
	be.PutUint64(b[atProducerID:], uint64(p.ID))
	be.PutUint16(b[atEpoch:], uint16(p.Epoch))
	be.PutUint32(b[atSequence:], uint32(p.Sequence))
}

func (b Batch) seal()              { be.PutUint32(b[atCRC:], CRC(0, b[atAttributes:])) }
func (b Batch) attributes() uint16 { return be.Uint16(b[atAttributes:]) }
func (b Batch) int32(at int) int32 { return int32(be.Uint32(b[at:])) }

// Producer is the idempotence stamp of a batch. Sequence is that of its base offset.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

// NoProducer marks a batch that is not idempotent.
var NoProducer = Producer{-1, -1, -1}
