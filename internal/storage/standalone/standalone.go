// Package standalone is a log outside any store, with a lock of its own. Package log gives it out under
// its own type, and package compactor reaches the partition through it.
package standalone

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// lockFile also marks the directory as a lone log's, since a store locks further up.
const lockFile = "foldlog.solo"

// Log is an open log and its lock.
type Log struct {
	partition *partition.Log
	lock      io.Closer
	upkeep    sync.Mutex
}

// Open opens or creates the log in dir, and applies settings by their Kafka names.
func Open(dir string, properties map[string]string) (*Log, error) {
	env := vfs.System()
	if _, err := configured(settings.Settings{}, properties); err != nil {
		return nil, err
	}
	if err := vfs.CheckLocal(dir); err != nil {
		return nil, err
	}
	if err := vfs.MakeDir(env.FS, dir); err != nil {
		return nil, err
	}
	names, err := env.FS.List(dir)
	if err != nil {
		return nil, err
	}
	if !vfs.Vacant(names) && !slices.Contains(names, lockFile) {
		return nil, fmt.Errorf("%w: %s holds files that package log did not make; give a new directory", errs.ErrInvalid, dir)
	}
	env.FS, err = vfs.KeepOwner(env.FS, filepath.Join(dir, lockFile))
	if err != nil {
		return nil, err
	}
	l := new(Log)
	l.lock, err = env.FS.Lock(filepath.Join(dir, lockFile))
	if err != nil {
		return nil, err
	}
	if err = createIfNew(env, dir); err == nil {
		l.partition, err = partition.Open(dir, partition.Options{Env: env, Logger: hclog.NewNullLogger()})
	}
	if err != nil {
		return nil, errors.Join(err, l.lock.Close())
	}
	if err := l.configure(properties); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// createIfNew leaves alone a directory with records, even if their metadata is lost.
func createIfNew(env vfs.Env, dir string) error {
	names, err := env.FS.List(dir)
	if err != nil || slices.Contains(names, logmeta.File) {
		return err
	}
	if written, err := partition.WasWritten(env.FS, dir, names); written || err != nil {
		return err
	}
	return partition.Create(env, dir, logmeta.New(env, settings.Settings{}))
}

func configured(s settings.Settings, properties map[string]string) (settings.Settings, error) {
	if err := s.SetAll(properties); err != nil {
		return s, err
	}
	return s, s.Validate()
}

func (l *Log) configure(properties map[string]string) error {
	v, err := l.partition.Pin()
	if err != nil {
		return err
	}
	defer v.Release()
	s, err := configured(v.Meta.Settings, properties)
	if err != nil || s == v.Meta.Settings {
		return err
	}
	return l.partition.UpdateMeta(func(m *logmeta.Meta) { m.Settings = s })
}

// Partition returns the log itself.
func (l *Log) Partition() *partition.Log { return l.partition }

// Upkeep runs retention or cleaning, one at a time and never beside Close, on the log as it then
// is. Afterwards it removes the files that work left unused.
func (l *Log) Upkeep(work func(log *partition.Log, v partition.Extent) error) error {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	v, err := l.partition.Pin()
	if err != nil {
		return err
	}
	v.Release() // work reads only its metadata, and a pin would keep the old files on the disk.
	return errors.Join(work(l.partition, v), l.partition.Sweep())
}

// Close syncs the log and unlocks it.
func (l *Log) Close() error {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	return errors.Join(l.partition.Close(), l.lock.Close())
}
