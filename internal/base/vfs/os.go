package vfs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/edsrzf/mmap-go"
	"github.com/gofrs/flock"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// The user's umask decides who else may read.
const (
	fileMode = 0o666
	dirMode  = 0o777
)

// osFS is the operating system's file system.
type osFS struct {
	owner *owner // If it is set, new files are made for another user.
}

func (osFS) Open(name string) (File, error)  { return openFile(name, os.O_RDONLY) }
func (osFS) Edit(name string) (File, error)  { return openFile(name, os.O_RDWR) }
func (osFS) Rename(from, to string) error    { return classify(rename(from, to)) }
func (osFS) Remove(name string) error        { return classify(remove(name)) }
func (osFS) OpenDir(dir string) (Dir, error) { return openDir(dir) }

func (o osFS) Create(name string) (File, error) {
	if err := o.owner.makeFile(name); err != nil {
		return nil, classify(err)
	}
	return openFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

func (osFS) Scratch(dir string) (File, error) {
	f, err := createUnnamed(cmp.Or(dir, os.TempDir()))
	if err != nil {
		return nil, classify(err)
	}
	return osFile{f}, nil
}

func (o osFS) Mkdir(name string) error {
	if err := mkdir(name); err != nil {
		return classify(err)
	}
	return o.owner.giveDir(name)
}

func (osFS) SyncDir(name string) error {
	dir, err := openDir(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (osFS) List(dir string) ([]string, error) {
	f, err := open(dir, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := readNames(f)
	slices.Sort(names)
	return names, err
}

func (osFS) Stat(name string) (Info, error) { return stat(name) }

// describe takes the ID apart from info, which lacks it on Windows.
func describe(info fs.FileInfo, id FileID) Info {
	return Info{Size: info.Size(), IsDir: info.IsDir(), ID: id, Changed: info.ModTime().UnixNano()}
}

func (o osFS) Lock(name string) (io.Closer, error) {
	if err := o.owner.makeFile(name); err != nil {
		return nil, classify(err)
	}
	lock := flock.New(name, flock.SetPermissions(fileMode))
	switch ok, err := lock.TryLock(); {
	case err != nil:
		return nil, classify(err)
	case !ok:
		return nil, fmt.Errorf("%w: %s", errs.ErrLocked, name)
	}
	return lock, nil
}

func (osFS) Locked(name string) (bool, error) {
	lock := flock.New(name, flock.SetFlag(os.O_RDONLY))
	switch ok, err := lock.TryRLock(); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !ok:
		return true, nil
	}
	return false, lock.Close()
}

// classify marks the errors that mean a full disk.
func classify(err error) error {
	if err != nil && isNoSpace(err) {
		return fmt.Errorf("%w: %w; free some room and try again", errs.ErrNoSpace, err)
	}
	return err
}

type osFile struct{ *os.File }

func openFile(name string, flag int) (File, error) {
	f, err := open(name, flag)
	if err != nil {
		return nil, classify(err)
	}
	return osFile{f}, nil
}

// TakeOSFile returns the operating system's file in place of f, for sendfile. If there is none, it closes f and
// returns nil.
func TakeOSFile(f File) *os.File {
	if wrapper, ok := f.(interface{ Detach() File }); ok {
		if inner := wrapper.Detach(); inner != nil {
			f = inner
		}
	}
	file, ok := f.(osFile)
	if !ok {
		_ = f.Close() // It is of no use.
	}
	return file.File
}

func (f osFile) WriteAt(p []byte, off int64) (int, error) {
	n, err := f.File.WriteAt(p, off)
	return n, classify(err)
}

func (f osFile) Truncate(size int64) error { return classify(f.File.Truncate(size)) }
func (f osFile) Sync() error               { return classify(syncData(f.File)) }

func (f osFile) StartWriteback(bytes int64) error { return classify(startWriteback(f.File, bytes)) }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Info() (Info, error) {
	info, err := f.Stat()
	if err != nil {
		return Info{}, err
	}
	return describe(info, fileID(f.File, info)), nil
}

func (f osFile) Map(length int64) (Mapping, error) {
	if length > math.MaxInt {
		return nil, errors.ErrUnsupported
	}
	if !mapsPastEnd {
		size, err := f.Size()
		if err != nil {
			return nil, err
		}
		if length > size {
			return nil, errors.ErrUnsupported
		}
	}
	m, err := mmap.MapRegion(f.File, int(length), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	return &osMapping{m}, nil
}

type osMapping struct{ m mmap.MMap }

func (m *osMapping) Bytes() []byte { return m.m }
func (m *osMapping) Close() error  { return m.m.Unmap() }
