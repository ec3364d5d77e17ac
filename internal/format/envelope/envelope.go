// Package envelope is the envelope of foldlog's small files: msgpack between a header and a checksum.
package envelope

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Versioned is a file's contents whose kind has more than one version. Any other kind has only version 1.
type Versioned interface {
	// Versions returns the oldest version that can hold these contents, in which they are written, and the
	// newest that this build reads. So a store that uses nothing new still opens in an older build.
	Versions() (needed, newest uint32)
}

func versionsOf[T any](v *T) (needed, newest uint32) {
	if versioned, ok := any(v).(Versioned); ok {
		return versioned.Versions()
	}
	return 1, 1
}

// MaxBytes bounds a sealed file.
const MaxBytes = 64 << 20

const (
	headerSize = 8 // four letters that name the kind of file, then the format
	sumSize    = 4
	maxDepth   = 16
)

// Marshal encodes v as a file of the given kind, which is four letters.
func Marshal[T any](kind string, v *T) ([]byte, error) { return MarshalInto(nil, kind, v) }

// MarshalInto is Marshal that overwrites buf, as far as that has room.
func MarshalInto[T any](buf []byte, kind string, v *T) ([]byte, error) {
	version, _ := versionsOf(v)
	out := bytes.NewBuffer(binary.BigEndian.AppendUint32(append(buf[:0], kind...), version))
	enc := msgpack.NewEncoder(out)
	enc.UseCompactInts(true)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	if out.Len()+sumSize > MaxBytes {
		return nil, fmt.Errorf("%w: the metadata would take %d bytes, over the limit of %d; use larger segments",
			errs.ErrTooLarge, out.Len(), MaxBytes)
	}
	return binary.BigEndian.AppendUint32(out.Bytes(), batch.CRC(0, out.Bytes())), nil
}

// Unmarshal decodes what Marshal made. Damage is ErrCorrupt, and a newer format errors.ErrUnsupported.
func Unmarshal[T any](kind string, data []byte, v *T) error {
	end := len(data) - sumSize
	if end < headerSize || batch.CRC(0, data[:end]) != binary.BigEndian.Uint32(data[end:]) || string(data[:4]) != kind {
		return fmt.Errorf("%w: it fails its checksum", errs.ErrCorrupt)
	}
	_, newest := versionsOf(v)
	if format := binary.BigEndian.Uint32(data[4:]); format > newest {
		return fmt.Errorf("%w: it has format %d, and this build reads up to %d; upgrade foldlog",
			errors.ErrUnsupported, format, newest)
	}
	body := data[headerSize:end]
	err := checkShape(msgpack.NewDecoder(bytes.NewReader(body)), maxDepth)
	if err == nil {
		err = msgpack.Unmarshal(body, v)
	}
	if err != nil {
		return fmt.Errorf("%w: it cannot be decoded: %w", errs.ErrCorrupt, err)
	}
	return nil
}

// checkShape proves that every array and map has the elements that it claims, because the decoder
// allocates by the claim.
func checkShape(dec *msgpack.Decoder, depth int) error {
	code, err := dec.PeekCode()
	if err != nil {
		return err
	}
	var n int
	switch {
	case depth == 0:
		return errors.New("it is nested too deeply")
	case isArray(code):
		n, err = dec.DecodeArrayLen()
	case isMap(code):
		n, err = dec.DecodeMapLen()
		n *= 2
	default:
		return dec.Skip()
	}
	for ; n > 0 && err == nil; n-- {
		err = checkShape(dec, depth-1)
	}
	return err
}

func isArray(code byte) bool {
	return msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
}

func isMap(code byte) bool {
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

// MarshalPadded is Marshal for the head of a larger file. It returns size bytes, which start with the length.
func MarshalPadded[T any](kind string, v *T, size int) ([]byte, error) {
	data, err := Marshal(kind, v)
	if err == nil && len(data) > size-2 {
		err = fmt.Errorf("%w: a %s header of %d bytes does not fit in %d", errs.ErrTooLarge, kind, len(data), size)
	}
	padded := make([]byte, size)
	binary.LittleEndian.PutUint16(padded, uint16(copy(padded[2:], data)))
	return padded, err
}

// UnmarshalPadded decodes what MarshalPadded made.
func UnmarshalPadded[T any](kind string, padded []byte, v *T) error {
	return Unmarshal(kind, padded[2:min(2+int(binary.LittleEndian.Uint16(padded)), len(padded))], v)
}
