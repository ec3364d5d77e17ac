package budget

import "github.com/foldlog/foldlog/internal/base/vfs"

// Scratch implements vfs.FS. Such a file has no name to be opened by again, so its owner has to map and close it,
// or take a Lease. Its mappings count, and are never refused, since each stands in for a descriptor.
func (p *Pool) Scratch(dir string) (vfs.File, error) {
	f, err := p.FS.Scratch(dir)
	if err != nil {
		return nil, err
	}
	return scratchFile{f, p}, nil
}

type scratchFile struct {
	vfs.File
	pool *Pool
}

func (f scratchFile) Map(length int64) (vfs.Mapping, error) {
	m, err := f.File.Map(length)
	if err != nil {
		return nil, err
	}
	f.pool.mappings.Add(1)
	return mapping{m, f.pool}, nil
}

// CanMap reports whether fsys has a mapping to spare, for a scratch file that its owner could do without.
func CanMap(fsys vfs.FS) bool {
	p, pooled := fsys.(*Pool)
	return !pooled || p.mappings.Load() < p.maxMappings
}
