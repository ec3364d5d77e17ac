package logmeta

// Expiry is what a log records of its values that have deadlines.
type Expiry struct {
	// Used is set before the first such value is written. A format-1 build would show it for ever, so the
	// metadata then has a version that such a build refuses.
	Used bool `msgpack:"used,omitempty"`

	// No value below offset End with a deadline before Deadline is still its key's last record, so an opening
	// need not look at those again. That holds only for the files that CopyID names.
	CopyID   uint64 `msgpack:"instance,omitempty"`
	Deadline int64  `msgpack:"deadline,omitempty"`
	End      int64  `msgpack:"end,omitempty"`
}

// IsZero reports whether the log has had no such value.
func (e Expiry) IsZero() bool { return e == Expiry{} }

// Versions implements envelope.Versioned.
func (m *Meta) Versions() (needed, newest uint32) {
	if m.Expiry.Used {
		return 2, 2
	}
	return 1, 2
}
