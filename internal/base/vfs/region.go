package vfs

// Region reads a file through a mapping or, where it cannot have one, through the file.
type Region struct {
	mapping Mapping
	mapped  []byte
	file    File // It is nil if the region is mapped.
}

// NewRegion returns the first length bytes of f, which it owns. The file may have yet to grow that far.
func NewRegion(f File, length int64) *Region {
	m, err := f.Map(max(length, 1))
	if err != nil {
		return &Region{file: f}
	}
	_ = f.Close() // The mapping outlives it.
	return &Region{mapping: m, mapped: m.Bytes()}
}

// Memory returns the mapping, or nil. Use it under Guard.
func (r *Region) Memory() []byte { return r.mapped }

// Slice returns n bytes at a position, or ErrFault if the file lacks them. Use them under Guard.
func (r *Region) Slice(position, n int64) ([]byte, error) {
	if end := position + n; end <= int64(len(r.mapped)) {
		return r.mapped[position:end:end], nil
	}
	return r.read(position, n)
}

func (r *Region) read(position, n int64) ([]byte, error) {
	if r.file == nil {
		return nil, ErrFault
	}
	data := make([]byte, n)
	got, err := ReadUpTo(r.file, data, position)
	if err == nil && got < len(data) {
		err = ErrFault
	}
	return data, err
}

// Close lets go of the file.
func (r *Region) Close() {
	// Nothing was written through either.
	if r.file != nil {
		_ = r.file.Close()
	} else {
		_ = r.mapping.Close()
	}
}
