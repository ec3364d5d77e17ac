package batch

import (
	"bytes"

	"github.com/klauspost/compress/zstd"
)

// A batch of many small records is compressed with zstd in pieces, so that one record can be read without
// the rest. Each piece is a block that refers to nothing before it, and together they are one ordinary frame,
// which any Kafka client reads. That costs JSON about an eighth more room.
const (
	// PieceBytes is how much of the payload each piece has.
	PieceBytes = 8 << 10
	// Fewer or larger records are compressed together, as a read needs most of them anyway.
	leastPieces, leastRecordsInPiece = 4, 4

	blockHeaderBytes = 3
	lastBlock        = 1
	rleBlock         = 1 << 1
	blockTypeMask    = 3 << 1
	blockSizeShift   = 3
)

// piecesHeader starts such a frame: zstd's magic number, no optional field, and a window of PieceBytes.
const piecesHeader = "\x28\xb5\x2f\xfd\x00\x18"

func worthPieces(payload []byte, records int) bool {
	return len(payload) >= leastPieces*PieceBytes && records >= leastRecordsInPiece*(len(payload)/PieceBytes)
}

// compressPieces returns false if the encoder has made a block that depends on where it stands. It makes none
// today, but does not promise that, so each frame is read back.
func compressPieces(dst, payload []byte) ([]byte, bool) {
	start, ok := len(dst), true
	dst = append(dst, piecesHeader...)
	err := zstdWriters.with(func(w *zstd.Encoder) error {
		var frame []byte
		for rest := payload; len(rest) > 0 && ok; {
			piece := rest[:min(len(rest), PieceBytes)]
			frame, rest = w.EncodeAll(piece, frame[:0]), rest[len(piece):]
			var header zstd.Header
			block, err := header.DecodeAndStrip(frame)
			ok = err == nil && header.FirstBlock.Last
			if ok && len(rest) > 0 {
				block[0] &^= lastBlock
			}
			dst = append(dst, block...)
		}
		return nil
	})
	if err == nil && ok {
		err = zstdReaders.with(func(r *zstd.Decoder) error {
			back, err := r.DecodeAll(dst[start:], make([]byte, 0, len(payload)))
			ok = bytes.Equal(back, payload)
			return err
		})
	}
	return dst, err == nil && ok
}

// Piece returns the nth piece of a zstd batch's payload, or nil if the batch has no such pieces. slice gives
// bytes by their position in the batch. Nothing is checked, so the caller needs a checksum of its own.
func Piece(slice func(position, n int64) ([]byte, error), n int64) []byte {
	at := int64(HeaderSize + len(piecesHeader))
	if start, err := slice(HeaderSize, at-HeaderSize); err != nil || string(start) != piecesHeader {
		return nil
	}
	for ; ; n-- {
		header, err := slice(at, blockHeaderBytes)
		if err != nil {
			return nil
		}
		size := blockHeaderBytes + (int64(header[0])|int64(header[1])<<8|int64(header[2])<<16)>>blockSizeShift
		if header[0]&blockTypeMask == rleBlock {
			size = blockHeaderBytes + 1
		}
		switch {
		case size > blockHeaderBytes+PieceBytes || n > 0 && header[0]&lastBlock != 0:
			return nil
		case n == 0:
			block, err := slice(at, size)
			if err != nil {
				return nil
			}
			return decodeBlock(block)
		}
		at += size
	}
}

func decodeBlock(block []byte) (piece []byte) {
	// This copies, so that a fault on a mapping cannot happen inside the decoder's assembly.
	frame := append(append(make([]byte, 0, len(piecesHeader)+len(block)), piecesHeader...), block...)
	frame[len(piecesHeader)] |= lastBlock
	err := zstdReaders.with(func(r *zstd.Decoder) (err error) {
		const slack = 16 // The decoder is quicker where it may write beyond the end.
		piece, err = r.DecodeAll(frame, make([]byte, 0, PieceBytes+slack))
		return err
	})
	if err != nil {
		return nil
	}
	return piece
}
