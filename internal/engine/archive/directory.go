package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/backup"
)

// lockName is locked while a Put checks its condition and acts on it.
const lockName = "lock"

// InDirectory returns the archive in a directory, without looking at it.
func InDirectory(env vfs.Env, dir string) (*Archive, error) {
	if err := backup.CheckDestination(dir); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return New(env, dir, directory{env, dir}), nil
}

// directory is a Bucket with a file for each object.
type directory struct {
	env  vfs.Env
	root string
}

func (d directory) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

// versionOf is empty for any object but the head, since no other is ever replaced.
func versionOf(name string, data []byte) string {
	if name != headName {
		return ""
	}
	return strconv.FormatUint(xxhash.Sum64(data), 16)
}

func (d directory) Get(ctx context.Context, name string, limit int64) ([]byte, string, error) {
	if err := ctx.Err(); err != nil {
		return nil, "", err
	}
	data, err := vfs.ReadFile(d.env.FS, d.path(name), limit)
	if vfs.Missing(err) {
		return nil, "", fs.ErrNotExist
	} else if err != nil {
		return nil, "", err
	}
	return data, versionOf(name, data), nil
}

func (d directory) Put(ctx context.Context, name string, data []byte, replaces string) (string, error) {
	if err := d.makeRoom(name, replaces); err != nil {
		return "", err
	}
	// A part's name is its upload's alone, and a base's parts would keep the shipments waiting.
	if !strings.HasPrefix(name, basePartsPrefix) {
		lock, err := d.lock(ctx)
		if err != nil {
			return "", err
		}
		defer lock.Close()
	}
	if err := d.checkVersion(ctx, name, replaces); err != nil {
		return "", err
	}
	return versionOf(name, data), vfs.ReplaceFile(d.env.FS, d.path(name), data)
}

// makeRoom makes an object's folder. Only a new archive makes the root: if that has gone since, its disk
// may be unmounted, and the objects would fill another.
func (d directory) makeRoom(name, replaces string) error {
	fsys, folder := d.env.FS, filepath.Dir(d.path(name))
	if name == headName && replaces == "" {
		return vfs.MakeDir(fsys, folder)
	}
	if _, err := fsys.Stat(d.path(headName)); err != nil {
		return fmt.Errorf("the archive has gone; check that its disk is mounted (%s)", err.Error())
	}
	if _, err := fsys.Stat(folder); err == nil && !d.isFirst(name) {
		return nil
	}
	return vfs.MakeDir(fsys, folder)
}

// isFirst reports whether an object may be its folder's first. A kill may then have come between making
// the folder and syncing that.
func (d directory) isFirst(name string) bool {
	seq, _ := seqOf(name)
	return name != headName && (!strings.HasPrefix(name, logPrefix) || seq == 1 || seq%shipmentsPerFolder == 0)
}

func (d directory) lock(ctx context.Context) (io.Closer, error) {
	const pause = 5 * time.Millisecond
	for {
		lock, err := d.env.FS.Lock(d.path(lockName))
		if !errors.Is(err, errs.ErrLocked) {
			return lock, err
		}
		if err := d.env.Clock.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func (d directory) checkVersion(ctx context.Context, name, want string) error {
	if want == "" {
		_, err := d.env.FS.Stat(d.path(name))
		if vfs.Missing(err) {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		return fs.ErrExist
	}
	_, version, err := d.Get(ctx, name, maxHeadBytes)
	if err == nil && version != want {
		return fs.ErrExist
	}
	return err
}

// List also yields the temporary files that a kill has left in a folder, so that they are pruned too.
func (d directory) List(_ context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) { d.walk(strings.TrimSuffix(prefix, "/"), yield) }
}

func (d directory) walk(folder string, yield func(string, error) bool) bool {
	names, err := d.env.FS.List(d.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return true
	} else if vfs.Missing(err) {
		return yield("", fmt.Errorf("%w: %s is a file, and an archive is a directory", errs.ErrInvalid, d.path(folder)))
	} else if err != nil {
		return yield("", err)
	}
	for _, file := range names {
		name := path.Join(folder, file)
		switch {
		case slices.Contains([]string{lockName, headName + vfs.TempSuffix, "lost+found"}, name):
		case d.isFolder(name):
			if !d.walk(name, yield) {
				return false
			}
		case !yield(name, nil):
			return false
		}
	}
	return true
}

// isFolder goes by the name, since the layout is known. Anything else is listed as an object.
func (d directory) isFolder(name string) bool {
	return slices.Contains([]string{logPrefix, basePrefix, basePartsPrefix}, name+"/") || path.Dir(name)+"/" == logPrefix && d.isDir(name)
}

func (d directory) isDir(name string) bool {
	info, err := d.env.FS.Stat(d.path(name))
	return err == nil && info.IsDir
}

func (d directory) Remove(ctx context.Context, names []string) error {
	fsys := d.env.FS
	var folders []string
	for _, name := range names {
		if err := errors.Join(ctx.Err(), vfs.Discard(fsys, d.path(name))); err != nil {
			return err
		}
		folders = slices.Compact(append(folders, path.Dir(name)))
	}
	for _, folder := range folders {
		if err := fsys.SyncDir(d.path(folder)); err != nil && !vfs.Missing(err) {
			return err
		}
	}
	for _, name := range names {
		// No shipment comes to a folder after its last, so that one can go if it is empty.
		if seq, _ := seqOf(name); name == logName(seq) && (seq+1)%shipmentsPerFolder == 0 {
			_ = fsys.Remove(d.path(path.Dir(name))) // An empty folder that stays does no harm.
		}
	}
	return nil
}
