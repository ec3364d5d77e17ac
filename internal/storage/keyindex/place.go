package keyindex

import "math/bits"

// A place says roughly where a key's last record lies, so that loading it overlaps reading the
// key's entry. Nothing depends on its being right. From the top bits down it has the record's
// offset, its position, and how far back its batch starts; the last two in cache lines.
type place uint64

const (
	placeOffsetBits = 24
	placeRecordBits = 25
	placeBackBits   = 15
	lineShift       = 6
)

// offsetShift fits the offsets that the snapshot covers into a place.
func (h *Header) offsetShift() int { return bits.Len64(uint64(h.End-h.Start) >> placeOffsetBits) }

func placeOf(v Version, h *Header) place {
	offset := uint64(v.Offset-h.Start) >> h.offsetShift()
	record := uint64(v.Position()>>lineShift) & (1<<placeRecordBits - 1)
	back := min(record-uint64(v.Batch>>lineShift), 1<<placeBackBits-1)
	return place((offset<<placeRecordBits|record)<<placeBackBits | back)
}

func (p place) decode(h *Header) (offset int64, header, position uint32) {
	record, back := uint32(p>>placeBackBits)&(1<<placeRecordBits-1), uint32(p)&(1<<placeBackBits-1)
	offset = h.Start + int64(p>>(placeRecordBits+placeBackBits))<<h.offsetShift()
	return offset, (record - back) << lineShift, record << lineShift
}
