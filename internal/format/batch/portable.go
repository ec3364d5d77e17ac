package batch

import (
	"encoding/binary"
	"errors"
)

// Our decoders read dialects of lz4 and snappy that Java's do not. A log that holds one stops every
// Java consumer at that offset, so a batch from a client must keep to what all can read.
var (
	errLZ4Frame  = errors.New("its lz4 is not exactly one standard frame")
	errLZ4Linked = errors.New("its lz4 blocks are linked, which Java cannot read; compress with independent blocks (block_linked=False)")
	errS2        = errors.New("its snappy is really S2, which Java cannot read; compress with standard snappy")
)

// CheckPortable returns why some of Kafka's clients could not decompress b, which Payload can.
func (b Batch) CheckPortable() error {
	switch b.Codec() {
	case LZ4:
		return checkLZ4(b[HeaderSize:])
	case Snappy:
		return eachSnappyBlock(b[HeaderSize:], checkSnappyBlock)
	}
	return nil
}

// checkLZ4 walks a frame's blocks. Java stops at the end of the first frame, and knows neither
// skippable frames, the legacy format nor dictionaries.
func checkLZ4(src []byte) error {
	const (
		frameMagic  = 0x184d2204
		leastHeader = 7
		sumBytes    = 4
		sizeMask    = 1<<31 - 1

		hasDictionary, hasContentSum, hasContentSize, hasBlockSums, independent = 0x01, 0x04, 0x08, 0x10, 0x20
	)
	if len(src) < leastHeader || binary.LittleEndian.Uint32(src) != frameMagic || src[4]&hasDictionary != 0 {
		return errLZ4Frame
	}
	flags := src[4]
	if flags&independent == 0 {
		return errLZ4Linked
	}
	optional := func(flag byte, size int64) int64 {
		if flags&flag == 0 {
			return 0
		}
		return size
	}
	for at, end := leastHeader+optional(hasContentSize, 8), int64(len(src)); at+4 <= end; {
		size := int64(binary.LittleEndian.Uint32(src[at:]) & sizeMask)
		at += 4
		if size == 0 {
			if at+optional(hasContentSum, sumBytes) != end {
				break
			}
			return nil
		}
		at += size + optional(hasBlockSums, sumBytes)
	}
	return errLZ4Frame
}

// checkSnappyBlock looks for the one thing that S2 adds to a block: a copy from offset 0, by which it
// means the last copy's offset.
func checkSnappyBlock(block []byte) error {
	const literal, copy1, copy2, longLiteral = 0, 1, 2, 60
	_, at := binary.Uvarint(block)
	for at > 0 && at < len(block) {
		tag := block[at]
		at++
		switch tag & 3 {
		case literal:
			length := int(tag >> 2)
			if length >= longLiteral {
				var wide [4]byte
				at += copy(wide[:length-longLiteral+1], block[at:])
				length = int(binary.LittleEndian.Uint32(wide[:]))
			}
			at += length + 1
		case copy1:
			if tag>>5 == 0 && at < len(block) && block[at] == 0 {
				return errS2
			}
			at++
		case copy2:
			at += 2
		default:
			at += 4
		}
	}
	return nil
}
