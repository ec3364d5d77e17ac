package batch

// ReservedPrefix starts the record keys and the header keys that belong to foldlog itself.
const ReservedPrefix = "\x00foldlog/"

// CursorPrefix starts the key of a cursor's record; the cursor's name follows.
const CursorPrefix = ReservedPrefix + "cursor/"

// EraseHeaders are the headers of a tombstone that takes its key's past with it.
var EraseHeaders = Headers(nil).Add(ReservedPrefix+"erase", nil)

// Reserved reports whether a key belongs to foldlog itself.
func Reserved[K string | []byte](key K) bool {
	return len(key) >= len(ReservedPrefix) && key[0] == 0 && string(key[:len(ReservedPrefix)]) == ReservedPrefix
}

// Erases reports whether r is an erasure.
func (r *Record) Erases() bool {
	return r.Value == nil && r.Key != nil && string(r.Headers) == string(EraseHeaders)
}
