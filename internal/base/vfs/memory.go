package vfs

import (
	"bytes"
	"errors"
	"sync"
)

// MemoryFile is a File on the heap, for when no disk will take a scratch file. The zero value is empty.
type MemoryFile struct {
	mu   sync.RWMutex
	data []byte
}

// ReadAt implements File.
func (f *MemoryFile) ReadAt(p []byte, off int64) (int, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return bytes.NewReader(f.data).ReadAt(p, off)
}

// WriteAt implements File.
func (f *MemoryFile) WriteAt(p []byte, off int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.growLocked(off + int64(len(p)))
	return copy(f.data[off:], p), nil
}

func (f *MemoryFile) growLocked(size int64) {
	f.data = append(f.data, make([]byte, max(size-int64(len(f.data)), 0))...)
}

// Truncate implements File.
func (f *MemoryFile) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.growLocked(size)
	f.data = f.data[:size]
	return nil
}

// Size implements File.
func (f *MemoryFile) Size() (int64, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return int64(len(f.data)), nil
}

// Info implements File.
func (f *MemoryFile) Info() (Info, error) {
	size, err := f.Size()
	return Info{Size: size}, err
}

// Map implements File, and always refuses.
func (*MemoryFile) Map(int64) (Mapping, error) { return nil, errors.ErrUnsupported }

// Window implements File, and always refuses.
func (*MemoryFile) Window(int64, int64) (Window, error) { return nil, errors.ErrUnsupported }

// Sync implements File.
func (*MemoryFile) Sync() error { return nil }

// StartWriteback implements File.
func (*MemoryFile) StartWriteback(int64) error { return nil }

// Close implements File.
func (*MemoryFile) Close() error { return nil }
