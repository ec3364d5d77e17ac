package manifest

import (
	"path/filepath"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// Cache spares a reader the decoding of a manifest that has not changed. The zero value is ready.
type Cache struct{ last atomic.Pointer[cached] }

type cached struct {
	stamp    stamp
	manifest *Manifest
}

// A stamp tells one manifest's file from the next, even where they have one number and one time.
type stamp struct {
	info vfs.Info
	sum  [4]byte // The file ends with its checksum.
}

// Read returns what read returns, or returned for the same file in dir. The caller must not change it.
func (c *Cache) Read(fsys vfs.FS, dir string, read func() (*Manifest, error)) (*Manifest, error) {
	before, ok := stampOf(fsys, dir)
	if last := c.last.Load(); ok && last != nil && last.stamp == before {
		return last.manifest, nil
	}
	m, err := read()
	if ok && err == nil {
		m.index = newIndex(m)
		c.last.Store(&cached{before, m}) // If the file has changed meanwhile, that stamp is not seen again.
	}
	return m, err
}

func stampOf(fsys vfs.FS, dir string) (s stamp, ok bool) {
	f, err := fsys.Open(filepath.Join(dir, File))
	if err != nil {
		return s, false
	}
	defer f.Close()
	s.info, err = f.Info()
	if err == nil {
		_, err = f.ReadAt(s.sum[:], s.info.Size-int64(len(s.sum)))
	}
	return s, err == nil
}
