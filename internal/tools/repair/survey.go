package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// A survey is one look at a store.
type survey struct {
	Options
	fs vfs.FS

	broker   bool
	moved    bool               // Its extra disks are not where the manifest on the disk has them.
	manifest *manifest.Manifest // as it should be
	findings []Finding          // where the one on the disk differs

	done, total int64
}

// Verify checks a store, or a broker's directory. It changes nothing, and a writer may run beside it.
func Verify(ctx context.Context, opts Options) (*Report, error) {
	s, err := newSurvey(opts)
	if err != nil {
		return nil, err
	}
	return s.eachTable(ctx, func(*table) error { return nil })
}

func newSurvey(opts Options) (s *survey, err error) {
	dirs := append([]string{opts.Dir}, opts.ExtraDirs...)
	for i := range dirs {
		if err := vfs.CheckLocal(dirs[i]); err != nil {
			return nil, err
		}
		dirs[i], err = filepath.Abs(dirs[i])
		if err != nil {
			return nil, err
		}
	}
	opts.Dir, opts.ExtraDirs = dirs[0], slices.DeleteFunc(dirs[1:], func(dir string) bool { return dir == dirs[0] })
	s = &survey{Options: opts, fs: opts.Env.FS}
	if err := s.readManifest(); err != nil {
		return nil, err
	}
	for _, disk := range append([]string{""}, s.ExtraDirs...) {
		if err := s.findUnlisted(disk); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *survey) readManifest() error {
	found, err := storedir.Inspect(s.fs, s.Dir)
	if err != nil {
		return err
	}
	switch found.Kind {
	case storedir.Store:
		s.manifest, err = storedir.Locate(s.fs, s.Dir, found.Manifest, s.ExtraDirs)
		s.moved = s.manifest != found.Manifest
	case storedir.Broker:
		s.broker = true
		s.manifest, err = brokerdir.List(s.fs, s.Dir, nil)
	case storedir.Damaged:
		s.manifest = new(manifest.Manifest)
		s.findings = []Finding{{Kind: Manifest, Path: filepath.Join(s.Dir, manifest.File), Problem: "the list of tables is missing or damaged"}}
	default:
		err = found.Err
	}
	return err
}

// readAgain returns the manifest as it is now.
func (s *survey) readAgain() (*manifest.Manifest, error) {
	mf, err := manifest.Read(s.fs, s.Dir)
	if err != nil {
		return nil, err
	}
	return storedir.Locate(s.fs, s.Dir, mf, s.ExtraDirs)
}

// findUnlisted adds to the manifest the tables on a disk that it should list, and does not.
func (s *survey) findUnlisted(disk string) error {
	lost := len(s.findings) > 0 && s.findings[0].Path == filepath.Join(s.Dir, manifest.File)
	return storedir.EachPartition(s.fs, cmp.Or(disk, s.Dir), func(key manifest.Key, files []string) error {
		entry := manifest.Entry{Key: key, Disk: disk}
		if !slices.ContainsFunc(files, storedir.IsLogFile) {
			return nil
		}
		if meta, err := logmeta.Read(s.fs, entry.Dir(s.Dir)); err == nil {
			entry.ID = meta.ID
		} else if lost && !errors.Is(err, errs.ErrCorrupt) {
			return err
		}
		if !lost {
			if stray, err := s.isStray(entry, files); !stray {
				return err
			}
		}
		return s.adopt(entry, lost)
	})
}

// isStray reports whether a directory has records that the manifest does not know of. A writer lists
// a table before it writes to it, and keeps it listed as dropped until its files are gone.
func (s *survey) isStray(entry manifest.Entry, files []string) (bool, error) {
	knows := func(mf *manifest.Manifest) bool {
		same := func(e manifest.Entry) bool {
			return e.Key == entry.Key && e.Disk == entry.Disk && (e.ID == entry.ID || entry.ID == 0)
		}
		return slices.ContainsFunc(mf.Tables, same) || slices.ContainsFunc(mf.Dropped, same)
	}
	if knows(s.manifest) {
		return false, nil
	}
	if used, err := s.wasWritten(entry.Dir(s.Dir), files); !used {
		return false, err
	}
	now, err := s.readAgain()
	if err != nil || knows(now) {
		return false, err
	}
	meta, err := logmeta.Read(s.fs, entry.Dir(s.Dir))
	if errors.Is(err, errs.ErrCorrupt) && entry.ID == 0 {
		return s.wasWritten(entry.Dir(s.Dir), files)
	}
	return err == nil && meta.ID == entry.ID, nil
}

// wasWritten goes by the logs alone, since an index holds nothing to save.
func (s *survey) wasWritten(dir string, files []string) (bool, error) {
	return partition.WasWritten(s.fs, dir, slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !isLog(file) }))
}

// adopt lists a table. It takes the place of a listed one only if that has nothing to lose by it.
func (s *survey) adopt(entry manifest.Entry, quietly bool) error {
	if listed, ok := s.manifest.Find(entry.Key); ok && listed.Disk != entry.Disk {
		if files, _ := s.fs.List(listed.Dir(s.Dir)); len(files) > 0 || listed.ID != entry.ID {
			return fmt.Errorf("%w: table %s belongs in %s, and %s holds one of that name; move away the one that is not wanted",
				errs.ErrCorrupt, entry.Name, listed.Dir(s.Dir), entry.Dir(s.Dir))
		}
	}
	if entry.ID == 0 {
		entry.ID = s.Env.NewID()
	}
	named := func(e manifest.Entry) bool { return e.Key == entry.Key }
	s.manifest.Tables = append(slices.DeleteFunc(s.manifest.Tables, named), entry)
	s.manifest.Dropped = slices.DeleteFunc(s.manifest.Dropped, named) // or opening would remove it
	if !quietly {
		s.findings = append(s.findings, Finding{Kind: Manifest, Path: entry.Dir(s.Dir), Problem: "it holds a table that the store does not list"})
	}
	return nil
}

// eachTable checks every partition that is covered, and calls then with it. One table's trouble
// stops no other.
func (s *survey) eachTable(ctx context.Context, then func(*table) error) (*Report, error) {
	entries := slices.DeleteFunc(manifest.Sorted(s.manifest.Tables), func(e manifest.Entry) bool { return s.Covers != nil && !s.Covers(e.Key) })
	s.measure(entries)
	report := &Report{Broker: s.broker, Findings: s.findings}
	for _, entry := range entries {
		t := &table{survey: s, TableReport: TableReport{Key: entry.Key}, entry: entry, dir: entry.Dir(s.Dir)}
		if s.broker {
			t.Err = t.checkBroker(ctx)
		} else {
			if entry.Disk != "" {
				t.Err = storedir.CheckDisk(s.fs, s.Dir, entry.Disk)
			}
			if t.Err == nil {
				t.Err = t.check(ctx)
			}
			if t.Err == nil {
				t.Err = then(t)
			}
		}
		if (t.Err != nil || len(t.Findings) > 0) && s.dropped(entry) {
			continue
		}
		if ctx.Err() != nil && t.Err != nil {
			return report, ctx.Err()
		}
		report.Tables = append(report.Tables, t.TableReport)
	}
	return report, nil
}

// dropped reports whether a writer has dropped the table since the survey began.
func (s *survey) dropped(entry manifest.Entry) bool {
	if s.broker {
		_, err := s.fs.Stat(entry.Dir(s.Dir))
		return errors.Is(err, fs.ErrNotExist)
	}
	adopted := slices.ContainsFunc(s.findings, func(f Finding) bool { return f.Path == entry.Dir(s.Dir) })
	now, err := s.readAgain()
	return !adopted && err == nil && !slices.Contains(now.Tables, entry)
}

// measure only serves the progress, so it leaves out what it cannot see.
func (s *survey) measure(entries []manifest.Entry) {
	if s.Progress == nil {
		return
	}
	for _, entry := range entries {
		files, _ := s.fs.List(entry.Dir(s.Dir))
		for _, file := range slices.DeleteFunc(files, func(file string) bool { return !isLog(file) }) {
			info, _ := s.fs.Stat(filepath.Join(entry.Dir(s.Dir), file))
			s.total += info.Size
		}
	}
}

func (s *survey) advance(n int64) {
	s.done += n
	if s.Progress != nil {
		s.Progress(min(s.done, s.total), s.total)
	}
}
