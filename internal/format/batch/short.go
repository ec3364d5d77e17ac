package batch

// decodeShort is decode for the commonest record: one with a key, a value, no headers, and no varint
// of more than two bytes. It returns 0, and leaves r alone, for any other bytes.
func decodeShort(data []byte, r *Record) (size int, timeDelta, offsetDelta int64) {
	if len(data) < len(window{}) {
		return 0, 0, 0
	}
	head := (*window)(data)
	length, at := head.short(0)
	end := at + int(length>>1)
	time, at := head.short(at + 1)
	offset, at := head.short(at)
	keyLength, keyAt := head.short(at)
	keyEnd := keyAt + int(keyLength>>1)
	if end > len(data) || keyEnd+2 > end {
		return 0, 0, 0
	}
	valueLength, valueAt := twoBytes(data[keyEnd], data[keyEnd+1], keyEnd)
	// The lowest bit of a zigzag varint is its sign, and only the time may be negative.
	if (length|offset|keyLength|valueLength)&(continued|1) != 0 || time&continued != 0 ||
		valueAt+int(valueLength>>1) != end-1 || data[end-1] != 0 {
		return 0, 0, 0
	}
	r.Key, r.Value, r.Headers = data[keyAt:keyEnd:keyEnd], data[valueAt:end-1:end-1], nil
	return end, int64(time>>1) ^ -int64(time&1), int64(offset >> 1)
}

// A window holds a short record's fields up to its key, and is read without bounds checks.
type window [16]byte

func (w *window) short(at int) (uint, int) { return twoBytes(w[at&15], w[(at+1)&15], at) }

// continued is set in what twoBytes returns if the varint has a third byte.
const continued = 1 << 14

// twoBytes returns the varint that starts at position at with these bytes, still in zigzag form,
// and the position after it.
func twoBytes(first, second byte, at int) (uint, int) {
	if first < 0x80 {
		return uint(first), at + 1
	}
	return uint(first&0x7f) | uint(second)<<7, at + 2
}
