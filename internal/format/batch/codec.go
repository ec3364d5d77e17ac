package batch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec uint8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if int(c) < len(codecNames) {
		return codecNames[c]
	}
	return fmt.Sprintf("codec %d", c)
}

// CodecNamed returns the codec of a name that String gives; "" is None.
func CodecNamed(name string) (Codec, bool) {
	i := slices.Index(codecNames, name)
	return Codec(max(i, 0)), i >= 0 || name == ""
}

// MaxPayloadBytes bounds what one batch may decompress to.
const MaxPayloadBytes = 256 << 20

// ErrPayloadLimit is a batch that decompresses to more than the limit.
var ErrPayloadLimit = errors.New("it decompresses to more than the limit")

// Payload returns the batch's encoded records: a part of b, or if they are compressed, scratch
// with them appended.
func (b Batch) Payload(scratch []byte) ([]byte, error) {
	return b.PayloadWithin(scratch, MaxPayloadBytes)
}

// PayloadWithin is Payload with a lower limit.
func (b Batch) PayloadWithin(scratch []byte, limit int) ([]byte, error) {
	if b.Codec() == None || len(b) == HeaderSize {
		return b[HeaderSize:], nil
	}
	payload, err := b.Codec().decompress(scratch, b[HeaderSize:], limit)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrMalformed, b.Codec(), err)
	}
	return payload, nil
}

// A pool lends out a codec's state, which is costly to make.
type pool[T any] struct {
	idle sync.Pool
	make func() (*T, error)
}

func (p *pool[T]) with(use func(*T) error) (err error) {
	state, ok := p.idle.Get().(*T)
	if !ok {
		state, err = p.make()
		if err != nil {
			return err
		}
	}
	if err = use(state); err == nil {
		p.idle.Put(state)
	}
	return err
}

// With a concurrency of one, the zstd and lz4 packages start no goroutine.
var (
	gzipWriters = pool[gzip.Writer]{make: func() (*gzip.Writer, error) { return gzip.NewWriter(nil), nil }}
	gzipReaders = pool[gzip.Reader]{make: func() (*gzip.Reader, error) { return new(gzip.Reader), nil }}
	lz4Readers  = pool[lz4.Reader]{make: func() (*lz4.Reader, error) { return lz4.NewReader(nil), nil }}
	lz4Writers  = pool[lz4.Writer]{make: func() (*lz4.Writer, error) {
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	}}
	zstdWriters = pool[zstd.Encoder]{make: func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	}}
	zstdReaders = pool[zstd.Decoder]{make: func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecodeAllCapLimit(true))
	}}
)

// maxZstdWindow is what Kafka's highest compression level needs.
const maxZstdWindow = 128 << 20

func (c Codec) compress(dst, src []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	var err error
	switch c {
	case Gzip:
		err = gzipWriters.with(func(w *gzip.Writer) error { w.Reset(out); return writeAll(w, src) })
	case Snappy:
		out.Write(xerial.Encode(nil, src))
	case LZ4:
		err = lz4Writers.with(func(w *lz4.Writer) error { w.Reset(out); return writeAll(w, src) })
	case Zstd:
		err = zstdWriters.with(func(w *zstd.Encoder) error { dst = w.EncodeAll(src, dst); return nil })
		return dst, err
	default:
		err = errors.ErrUnsupported
	}
	return out.Bytes(), err
}

func writeAll(w io.WriteCloser, src []byte) error {
	_, err := w.Write(src)
	return errors.Join(err, w.Close())
}

// decompress grows dst only as output appears, so a forged size allocates nothing.
func (c Codec) decompress(dst, src []byte, limit int) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	drain := func(r io.Reader, resetErr error) error {
		if resetErr != nil {
			return resetErr
		}
		n, err := out.ReadFrom(io.LimitReader(r, int64(limit)+1))
		if n > int64(limit) {
			return fmt.Errorf("%w of %d bytes", ErrPayloadLimit, limit)
		}
		return err
	}
	in := bytes.NewReader(src)
	var err error
	switch c {
	case Gzip:
		err = gzipReaders.with(func(r *gzip.Reader) error { return drain(r, r.Reset(in)) })
	case Snappy:
		return unsnappy(dst, src, limit)
	case LZ4:
		err = lz4Readers.with(func(r *lz4.Reader) error { r.Reset(in); return drain(r, nil) })
	case Zstd:
		return unzstd(dst, src, limit)
	default:
		err = errors.ErrUnsupported
	}
	return out.Bytes(), err
}

// unzstd decodes straight into dst, and starts over in a larger one if that fills up. A streaming
// decoder would allocate the window that the frame claims, which may be 128 MiB for a few bytes.
func unzstd(dst, src []byte, limit int) (out []byte, err error) {
	const growth, leastRoom = 4, 4 << 10
	start, room := len(dst), max(cap(dst)-len(dst), growth*len(src), leastRoom)
	poolErr := zstdReaders.with(func(r *zstd.Decoder) error {
		for ; ; room *= growth {
			room = min(room, limit)
			dst = slices.Grow(dst, room)
			out, err = r.DecodeAll(src, dst[:start:start+room])
			if !errors.Is(err, zstd.ErrDecoderSizeExceeded) || room == limit {
				return nil
			}
			dst = slices.Clip(dst)
		}
	})
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out)-start > limit {
		return nil, fmt.Errorf("%w of %d bytes", ErrPayloadLimit, limit)
	}
	if err = cmp.Or(poolErr, err); err != nil {
		return nil, err
	}
	return append(dst[:start], out[start:]...), nil // This restores dst's capacity; the bytes are in place.
}

// unsnappy takes one bare block, as librdkafka writes, or Java's framing of several. The xerial
// package's decoder allocates whatever a block claims, so the framing is undone here.
func unsnappy(dst, src []byte, limit int) ([]byte, error) {
	err := eachSnappyBlock(src, func(block []byte) (err error) {
		dst, err = appendSnappyBlock(dst, block, limit)
		return err
	})
	return dst, err
}

func eachSnappyBlock(src []byte, visit func(block []byte) error) error {
	const framingHeader = 16
	if len(src) < framingHeader || !bytes.HasPrefix(src, []byte("\x82SNAPPY\x00")) {
		return visit(src)
	}
	for src = src[framingHeader:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := visit(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func appendSnappyBlock(dst, block []byte, limit int) ([]byte, error) {
	const maxRatio = 22 // three bytes copy at most 64
	n, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return nil, err
	case n/maxRatio > len(block):
		return nil, snappy.ErrCorrupt
	case n > limit-len(dst):
		return nil, fmt.Errorf("%w of %d bytes", ErrPayloadLimit, limit)
	}
	dst = slices.Grow(dst, n)[:len(dst)+n]
	_, err = snappy.Decode(dst[len(dst)-n:], block)
	return dst, err
}
