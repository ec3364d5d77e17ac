package sim

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

const backupDir = "/backup"

// An image is a store's files as of one instant, kept off the machine, and the model of then. It never changes.
type image struct {
	files map[string][]byte
	model *model
}

func (r *run) takeImage() *image { return &image{r.disk.Files(), r.model.clone()} }

// copyFiles keeps the files of all disks, as a snapshot of the file system does.
func copyFiles(r *run) error {
	r.note("copy the files")
	r.image = r.takeImage()
	return nil
}

// backUp keeps what Store.Backup writes. The backup's own failures are tested with its package.
func backUp(r *run) error {
	if r.full || r.troubled || slices.ContainsFunc(r.model.tables, func(t *tableModel) bool { return t.troubled }) {
		return nil
	}
	r.note("back up")
	r.attempt.armed = false
	if err := r.store.Backup(r.ctx, backupDir); err != nil {
		return err
	}
	r.image = &image{map[string][]byte{}, r.model.clone()}
	for name, data := range filesUnder(r.disk, backupDir) {
		r.image.files[storeDir+strings.TrimPrefix(name, backupDir)] = data
	}
	return r.disk.RemoveAll(backupDir)
}

func filesUnder(disk *simfs.Disk, dirs ...string) map[string][]byte {
	files := disk.Files()
	maps.DeleteFunc(files, func(name string, _ []byte) bool {
		return !slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name, dir+"/") })
	})
	return files
}

func (r *run) storeDirs() []string { return append([]string{storeDir}, r.plan.extraDirs...) }

// restore goes back to the last copy or backup. The mirrors and the follower do not: each stays where it had got to.
func restore(r *run) error {
	if r.image == nil {
		return nil
	}
	return r.goBackTo(r.image)
}

func (r *run) goBackTo(im *image) error {
	r.note("*** restore")
	err := makeRoom(r)
	r.abandon()
	for _, dir := range r.storeDirs() {
		err = errors.Join(err, r.disk.RemoveAll(dir))
	}
	fsys := r.disk.Start()
	for _, name := range slices.Sorted(maps.Keys(im.files)) {
		err = errors.Join(err, writeSynced(fsys, name, im.files[name]))
	}
	r.model.goBackTo(im.model.clone())
	r.startProcess()
	if err != nil || r.follower == nil {
		return err
	}
	return r.reopenUnderFollower()
}

// reopenUnderFollower keeps the follower from being checked until a writer has opened the restored
// files, since only that tells it to let go of the old ones.
func (r *run) reopenUnderFollower() error {
	f, disk := r.follower, r.disk
	r.follower = nil
	if err := r.ensureOpen(); err != nil || r.disk != disk {
		return err
	}
	r.follower = f
	for _, t := range r.model.tables {
		// A backup has every table on the store's own disk. One that has moved is ErrClosed once, and opens again.
		if len(r.plan.extraDirs) == 0 || t.presence != present {
			continue
		}
		if table, err := f.store.Table(t.name, nil); err == nil {
			_ = table.Stats()
		}
	}
	return nil
}

func writeSynced(fsys vfs.FS, name string, data []byte) error {
	dir := path.Dir(name)
	return errors.Join(vfs.MakeDir(fsys, dir), vfs.WriteFile(fsys, name, data), fsys.SyncDir(dir))
}

// goBackTo takes the tables from an earlier model. A mirror that has not moved since has no excuse for a gap.
func (m *model) goBackTo(then *model) {
	for _, t := range then.tables {
		rewinds := m.table(t.name).rewinds + 1
		for i, was := range then.mirrors {
			if now := m.mirrors[i]; was.table == t.name && was.rewinds == t.rewinds && was.position == now.position {
				now.rewinds = rewinds
			}
		}
		t.acked = max(t.acked, t.synced)
		t.synced, t.rewinds = t.acked, rewinds
	}
	m.consumed = then.consumed
	m.leased = then.leased
	m.tables, m.projected, m.noReserve = then.tables, then.projected, then.noReserve
}
