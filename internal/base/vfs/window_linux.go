package vfs

import (
	"errors"
	"io/fs"
	"os"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

// Window is offered on ext4 and tmpfs, on which it is tested. They have set room aside for each byte that has
// been written, so overwriting it needs none.
func (f osFile) Window(position, length int64) (Window, error) {
	var system unix.Statfs_t
	err := control(f.File, "statfs", func(fd int) error { return unix.Fstatfs(fd, &system) })
	if err != nil || system.Type != unix.EXT4_SUPER_MAGIC && system.Type != unix.TMPFS_MAGIC {
		return nil, errors.ErrUnsupported
	}
	// A copy beyond the file's end, but within its last page, would meet no fault and be lost.
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	if position+length > size {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: fs.ErrInvalid}
	}
	start := position - position%int64(os.Getpagesize())
	m, err := mmap.MapRegion(f.File, int(position+length-start), mmap.RDWR, 0, start)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	_ = unix.Madvise(m, unix.MADV_POPULATE_WRITE) // An older kernel takes each page's fault as it comes.
	return &osWindow{m, start}, nil
}

type osWindow struct {
	bytes mmap.MMap
	start int64
}

func (w *osWindow) Write(p []byte, position int64) error {
	// The next lock would wait for a copy that misses the cache, so this asks for what later writes will reach.
	const ahead = 1 << 10
	at := position - w.start
	for i := int64(0); i < min(int64(len(p)), ahead); i += prefetch.LineBytes {
		prefetch.Bytes(w.bytes, at+ahead+i)
	}
	return Guard(func() error { copy(w.bytes[at:][:len(p)], p); return nil })
}

func (w *osWindow) Close() error { return w.bytes.Unmap() }
