package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// AsidePrefix starts the name of a file that holds damaged bytes. A time in milliseconds, the name
// of the file that they came from, and their position in it follow.
const AsidePrefix = "foldlog.damaged."

// Repair mends what Verify would find, and reports that. It needs the store to itself, unless it is
// a dry run. It can be stopped anywhere and run again: each table changes at one commit, before
// which its damaged bytes are safe in files of their own.
func Repair(ctx context.Context, opts Options) (report *Report, err error) {
	// Look before locking, so that a directory that is refused is left as it was.
	s, err := surveyToRepair(opts)
	if err != nil {
		return nil, err
	}
	if opts.DryRun {
		return s.eachTable(ctx, func(*table) error { return nil })
	}
	opts.Env, err = storedir.KeepOwner(opts.Env, s.Dir)
	if err != nil {
		return nil, err
	}
	lock, err := storedir.Lock(opts.Env, s.Dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, lock.Close()) }()
	s, err = surveyToRepair(opts)
	if err != nil {
		return nil, err
	}
	for _, disk := range s.manifest.Disks() {
		lock, lockErr := storedir.LockDisk(s.Env, s.Dir, disk)
		if vfs.Missing(lockErr) {
			continue // Each of its tables reports that.
		} else if lockErr != nil {
			return nil, lockErr
		}
		defer func() { err = cmp.Or(err, lock.Close()) }()
	}
	if len(s.findings) > 0 || s.moved {
		if err := s.rewriteManifest(); err != nil {
			return nil, err
		}
	}
	return s.eachTable(ctx, func(t *table) error { return t.mend(ctx) })
}

func surveyToRepair(opts Options) (*survey, error) {
	s, err := newSurvey(opts)
	switch {
	case err != nil:
		return nil, err
	case s.broker:
		return nil, fmt.Errorf("%w: %s belongs to a Kafka broker; let the broker fetch the partition from another replica",
			errs.ErrReadOnly, s.Dir)
	case s.manifest.Cluster != "":
		return nil, fmt.Errorf("%w: %s is a replica of a Kafka cluster, which has all that it lost; remove it, and it is fetched again",
			errs.ErrReadOnly, s.Dir)
	}
	return s, nil
}

func (s *survey) rewriteManifest() error {
	a, err := newAside(s.Env, s.Dir)
	if err == nil {
		err = a.keepFile(manifest.File)
	}
	if err != nil {
		return err
	}
	if err := s.fs.SyncDir(s.Dir); err != nil {
		return err
	}
	s.manifest.SetHome(s.Dir)
	return manifest.Write(s.fs, s.Dir, s.manifest)
}

// An aside saves the bytes of one repair in a directory, which the caller must sync.
type aside struct {
	fs     vfs.FS
	dir    string
	prefix string
	paths  []string
}

func newAside(env vfs.Env, dir string) (*aside, error) {
	files, err := env.FS.List(dir)
	// An earlier repair's files are never overwritten, whatever the clock says.
	for ms := env.Clock.Now().UnixMilli(); err == nil; ms++ {
		prefix := fmt.Sprintf("%s%d.", AsidePrefix, ms)
		if !slices.ContainsFunc(files, func(file string) bool { return strings.HasPrefix(file, prefix) }) {
			return &aside{fs: env.FS, dir: dir, prefix: prefix}, nil
		}
	}
	return nil, err
}

// keepFile saves a whole file, if it exists.
func (a *aside) keepFile(file string) error {
	if err := a.keep(file, stretch{0, math.MaxInt64}); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (a *aside) keep(file string, s stretch) error {
	in, err := a.fs.Open(filepath.Join(a.dir, file))
	if err != nil {
		return err
	}
	defer in.Close()
	path := filepath.Join(a.dir, fmt.Sprintf("%s%s.%d", a.prefix, file, s.from))
	out, err := a.fs.Create(path)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(out, 0), io.NewSectionReader(in, s.from, s.to-s.from)); err == nil {
		err = out.Sync()
	}
	if err = errors.Join(err, out.Close()); err != nil {
		return errors.Join(err, vfs.Discard(a.fs, path))
	}
	a.paths = append(a.paths, path)
	return nil
}
