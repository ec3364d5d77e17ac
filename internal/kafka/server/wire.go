package server

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// decoder reads Produce and Fetch requests, which are too large or held too long to leave to kmsg:
// it allocates by what an array claims, and this by what is there, up to maxEntries.
type decoder struct {
	kbin.Reader
	flexible bool
	entries  int
}

func (r *request) decoder() decoder {
	return decoder{Reader: kbin.Reader{Src: r.body}, flexible: r.flexible}
}

// each calls read for every element of an array of structs.
func (d *decoder) each(read func()) {
	var n int32
	if d.flexible {
		n = d.CompactArrayLen()
	} else {
		n = d.ArrayLen()
	}
	d.entries += int(max(n, 0))
	for ; n > 0 && d.Ok() && d.entries <= maxEntries; n-- {
		read()
		d.skipTags()
	}
}

func (d *decoder) string() string {
	if d.flexible {
		return d.CompactString()
	}
	return d.String()
}

func (d *decoder) nullableString() *string {
	if d.flexible {
		return d.CompactNullableString()
	}
	return d.NullableString()
}

func (d *decoder) nullableBytes() []byte {
	if d.flexible {
		return d.CompactNullableBytes()
	}
	return d.NullableBytes()
}

func (d *decoder) skipTags() {
	if d.flexible {
		kmsg.SkipTags(&d.Reader)
	}
}

// verdict says what was wrong with r, if anything.
func (d *decoder) verdict(r request) error {
	switch {
	case d.entries > maxEntries:
		return r.tooLong()
	case !d.Ok():
		return r.malformed()
	}
	return nil
}

// encoder writes a Fetch response, which kmsg could do only by copying the records.
type encoder struct {
	flexible bool
	buf      []byte // what follows the pieces
	pieces   []piece
}

func (e *encoder) int16(v int16) { e.buf = kbin.AppendInt16(e.buf, v) }
func (e *encoder) int32(v int32) { e.buf = kbin.AppendInt32(e.buf, v) }
func (e *encoder) int64(v int64) { e.buf = kbin.AppendInt64(e.buf, v) }

// length starts an array or bytes.
func (e *encoder) length(n int) {
	if e.flexible {
		e.buf = kbin.AppendUvarint(e.buf, uint32(n)+1)
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) string(s string) {
	if e.flexible {
		e.buf = kbin.AppendCompactString(e.buf, s)
	} else {
		e.buf = kbin.AppendString(e.buf, s)
	}
}

// end ends a struct.
func (e *encoder) end() {
	if e.flexible {
		e.buf = append(e.buf, 0) // no tags
	}
}

// splice writes pieces as one field of bytes, without touching them.
func (e *encoder) splice(pieces []piece) {
	size := 0
	for _, p := range pieces {
		size += len(p.bytes)
	}
	e.length(size)
	if size > 0 {
		e.pieces = append(e.finish(), pieces...)
	}
}

// finish returns all that has been written.
func (e *encoder) finish() []piece {
	if len(e.buf) > 0 {
		e.pieces, e.buf = append(e.pieces, piece{bytes: e.buf}), e.buf[len(e.buf):]
	}
	return e.pieces
}
