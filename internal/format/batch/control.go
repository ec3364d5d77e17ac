package batch

// The types of control record that end a transaction.
const (
	AbortMarker = iota
	CommitMarker
)

// ControlType reads a control record's key: two bytes of version, then two of type. It reports
// whether the key is long enough.
func (r *Record) ControlType() (int16, bool) {
	if len(r.Key) < 4 {
		return 0, false
	}
	return int16(be.Uint16(r.Key[2:])), true
}
