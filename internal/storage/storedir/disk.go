package storedir

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// DiskFile says which store an extra disk belongs to.
const DiskFile = "foldlog.disk"

const diskKind = "FLDK"

// diskMark is the contents of DiskFile. A copy of the disk has it too, which is why it also has the
// disk's own path.
type diskMark struct {
	Store string `msgpack:"store"`
	Disk  string `msgpack:"disk"`
}

// readMark returns the zero mark for a disk that has none, or a damaged one.
func readMark(fsys vfs.FS, disk string) (mark diskMark, _ error) {
	const longest = 64 << 10
	data, err := vfs.ReadFile(fsys, filepath.Join(disk, DiskFile), longest)
	if err == nil {
		err = envelope.Unmarshal(diskKind, data, &mark)
	}
	if vfs.Missing(err) || errors.Is(err, errs.ErrCorrupt) {
		return diskMark{}, nil
	}
	return mark, err
}

// CheckDisk returns ErrLocked if an extra disk belongs to another store than the one in dir. A disk
// whose store is no longer where it was belongs to whoever claims it, since that store has moved.
func CheckDisk(fsys vfs.FS, dir, disk string) error {
	mark, err := readMark(fsys, disk)
	if err != nil || mark.Store == "" || vfs.SameDir(fsys, mark.Store, dir) {
		return err
	}
	if _, err := fsys.Stat(filepath.Join(mark.Store, manifest.File)); vfs.Missing(err) {
		return nil
	}
	if !vfs.SameDir(fsys, mark.Disk, disk) {
		// This is a copy of that store's disk, unless the disk has only moved.
		if _, err := fsys.Stat(filepath.Join(mark.Disk, DiskFile)); !vfs.Missing(err) {
			return nil
		}
	}
	return fmt.Errorf("%w: the disk %s belongs to the store in %s, and not to the one in %s; copy the disk too and give the copy in "+
		"ExtraDirs, or if that store is given up, remove %s", errs.ErrLocked, disk, mark.Store, dir, filepath.Join(disk, DiskFile))
}

// LockDisk takes the right to write to an extra disk, for the store in dir. MarkDisk should follow.
func LockDisk(env vfs.Env, dir, disk string) (*Held, error) {
	if err := CheckDisk(env.FS, dir, disk); err != nil {
		return nil, err
	}
	return Lock(env, disk)
}

// MarkDisk notes on a locked disk that it belongs to the store in dir.
func MarkDisk(fsys vfs.FS, dir, disk string) error {
	want := diskMark{Store: dir, Disk: disk}
	if mark, err := readMark(fsys, disk); err != nil || mark == want {
		return err
	}
	data, err := envelope.Marshal(diskKind, &want)
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(fsys, filepath.Join(disk, DiskFile), data)
}
