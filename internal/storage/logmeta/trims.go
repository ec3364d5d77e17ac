package logmeta

import (
	"slices"
)

// maxTrims bounds the trims that a log remembers.
const maxTrims = 64

// Trim is one move of the log's start, by retention or by a user.
type Trim struct {
	// Start is where the start moved to, and End is where the log ended at that moment. A subscriber
	// is told of the trim once it has reached End, so that its mirror goes through the table's own states.
	Start int64 `msgpack:"start"`
	End   int64 `msgpack:"end"`
	// At is the clock at that moment, in milliseconds.
	At int64 `msgpack:"at"`
	// MaxTime is the largest time of a record below Start. A view of an earlier time would lack that record.
	MaxTime int64 `msgpack:"max_time"`
}

// NoteTrim moves the log's start. t.MaxTime needs to cover only the records that go now.
func (m *Meta) NoteTrim(t Trim) {
	if last, ok := m.LastTrim(); ok {
		t.MaxTime = max(t.MaxTime, last.MaxTime)
	}
	// A subscriber that has yet to reach the end of a trim below the start has a gap anyway.
	trims := slices.DeleteFunc(slices.Clone(m.Trims), func(old Trim) bool { return old.End < t.Start })
	m.Start, m.Trims = t.Start, append(trims[max(len(trims)+1-maxTrims, 0):], t)
}

// LastTrim returns the trim that gave the log its start. There is none on record where a broker, a
// repair or a format-1 build moved the start.
func (m *Meta) LastTrim() (Trim, bool) {
	if n := len(m.Trims); n > 0 && m.Trims[n-1].Start == m.Start {
		return m.Trims[n-1], true
	}
	return Trim{}, false
}

// NextTrim returns the start and the end of the first trim above told, which must be below the log's
// start. Where none is on record, it takes the trim to have come last, in a log that ends at logEnd.
func (m *Meta) NextTrim(told, logEnd int64) (start, end int64) {
	if _, ok := m.LastTrim(); ok {
		i := slices.IndexFunc(m.Trims, func(t Trim) bool { return t.Start > told })
		return m.Trims[i].Start, min(m.Trims[i].End, logEnd)
	}
	return m.Start, logEnd
}
