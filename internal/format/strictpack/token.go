package strictpack

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var errNotWhole = errors.New("msgpack: not a whole value")

// A token is a scalar, or the head of an array or a map.
type token struct {
	kind    tokenKind
	number  uint64 // an integer's bits, or how many elements or pairs follow
	payload []byte // a string's bytes, or an extension's type and bytes
}

type tokenKind uint8

const (
	otherToken   tokenKind = iota // nil, a boolean or a float
	naturalToken                  // an integer from 0 up
	negativeToken
	stringToken // or binary data, which the decoder takes in its place
	extensionToken
	arrayToken
	mapToken
)

// A scanner is the data that is still to be cut into tokens. Unlike the library's decoder it copies
// nothing, so a false length costs no memory.
type scanner []byte

func (s *scanner) next() (token, error) {
	first, err := s.take(1)
	if err != nil {
		return token{}, err
	}
	// In each family of codes, the next code has a field twice as wide.
	switch code := first[0]; {
	case code <= msgpcode.PosFixedNumHigh:
		return token{kind: naturalToken, number: uint64(code)}, nil
	case code >= msgpcode.NegFixedNumLow:
		return signed(int64(int8(code))), nil
	case msgpcode.IsFixedMap(code):
		return token{kind: mapToken, number: uint64(code & msgpcode.FixedMapMask)}, nil
	case msgpcode.IsFixedArray(code):
		return token{kind: arrayToken, number: uint64(code & msgpcode.FixedArrayMask)}, nil
	case msgpcode.IsFixedString(code):
		return s.withPayload(stringToken, uint64(code&msgpcode.FixedStrMask))
	case code == msgpcode.Nil || code == msgpcode.False || code == msgpcode.True:
		return token{}, nil
	case code == msgpcode.Float || code == msgpcode.Double:
		return s.withNumber(otherToken, 4<<(code-msgpcode.Float))
	case msgpcode.Uint8 <= code && code <= msgpcode.Uint64:
		return s.withNumber(naturalToken, 1<<(code-msgpcode.Uint8))
	case msgpcode.Int8 <= code && code <= msgpcode.Int64:
		width := uint64(1) << (code - msgpcode.Int8)
		raw, err := s.withNumber(otherToken, width)
		spare := 64 - 8*width
		return signed(int64(raw.number<<spare) >> spare), err
	case msgpcode.IsString(code):
		return s.withLength(stringToken, 1<<(code-msgpcode.Str8))
	case msgpcode.IsBin(code):
		return s.withLength(stringToken, 1<<(code-msgpcode.Bin8))
	case msgpcode.IsFixedExt(code):
		return s.withPayload(extensionToken, 1<<(code-msgpcode.FixExt1))
	case msgpcode.IsExt(code):
		return s.withLength(extensionToken, 1<<(code-msgpcode.Ext8))
	case code == msgpcode.Array16 || code == msgpcode.Array32:
		return s.withNumber(arrayToken, 2<<(code-msgpcode.Array16))
	case code == msgpcode.Map16 || code == msgpcode.Map32:
		return s.withNumber(mapToken, 2<<(code-msgpcode.Map16))
	default:
		return token{}, fmt.Errorf("%w: no value starts with the byte %#x", errNotWhole, code)
	}
}

func signed(n int64) token {
	if n < 0 {
		return token{kind: negativeToken, number: uint64(n)}
	}
	return token{kind: naturalToken, number: uint64(n)}
}

func (s *scanner) withNumber(kind tokenKind, width uint64) (token, error) {
	digits, err := s.take(width)
	return token{kind: kind, number: bigEndian(digits)}, err
}

func (s *scanner) withLength(kind tokenKind, width uint64) (token, error) {
	digits, err := s.take(width)
	if err != nil {
		return token{}, err
	}
	return s.withPayload(kind, bigEndian(digits))
}

func (s *scanner) withPayload(kind tokenKind, length uint64) (token, error) {
	if kind == extensionToken {
		length++ // Its type comes first.
	}
	payload, err := s.take(length)
	return token{kind: kind, payload: payload}, err
}

func (s *scanner) take(n uint64) ([]byte, error) {
	if n > uint64(len(*s)) {
		return nil, errNotWhole
	}
	taken := (*s)[:n]
	*s = (*s)[n:]
	return taken, nil
}

func bigEndian(digits []byte) (n uint64) {
	for _, digit := range digits {
		n = n<<8 | uint64(digit)
	}
	return n
}
