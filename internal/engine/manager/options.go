package manager

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/logqueue"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
)

// StoreOptions has the fields of store.Options, which documents them, so that each converts to the other.
type StoreOptions struct {
	ReadOnly       bool
	Logger         hclog.Logger
	ExtraDirs      []string
	CheckInterval  time.Duration
	CleanerThreads int
	CleanerMemory  int64
	CleanerRate    int64
	IndexMemory    int64
	OpenFiles      int
	Mappings       int
	Slog           *slog.Logger
}

// Options are a user's, and those that only this module may set.
type Options struct {
	StoreOptions
	// Env is the real one if its FS is nil.
	Env vfs.Env
	// Manual starts no goroutine: the caller runs the tables' steps.
	Manual bool
	// WindowAfter is that of partition.Options.
	WindowAfter int64
	// Cluster, if set, makes the store a replica, which is never ReadOnly. Close closes it.
	Cluster Cluster
}

const maxCleanerThreads = 256

func (o *Options) complete() error {
	for name, value := range map[string]int64{
		"CheckInterval": int64(o.CheckInterval), "CleanerThreads": int64(o.CleanerThreads),
		"CleanerMemory": o.CleanerMemory, "CleanerRate": o.CleanerRate, "IndexMemory": o.IndexMemory,
		"OpenFiles": int64(o.OpenFiles), "Mappings": int64(o.Mappings),
	} {
		if value < 0 {
			return fmt.Errorf("%w: Options.%s is negative; leave it zero for the default", errs.ErrInvalid, name)
		}
	}
	if o.CleanerThreads > maxCleanerThreads {
		return fmt.Errorf("%w: Options.CleanerThreads is %d; use at most %d", errs.ErrInvalid, o.CleanerThreads, maxCleanerThreads)
	}
	if o.Slog != nil {
		if o.Logger != nil {
			return fmt.Errorf("%w: Options has both a Logger and a Slog; set one", errs.ErrInvalid)
		}
		o.Logger, o.Slog = logqueue.FromSlog(o.Slog), nil
	}
	o.CheckInterval = cmp.Or(o.CheckInterval, 15*time.Second)
	o.CleanerThreads = cmp.Or(o.CleanerThreads, 1)
	o.CleanerMemory = cmp.Or(o.CleanerMemory, cleaner.DefaultMemory)
	o.IndexMemory = cmp.Or(o.IndexMemory, state.DefaultMemory)
	if o.Env.FS == nil {
		o.Env = vfs.System()
	}
	o.OpenFiles = cmp.Or(o.OpenFiles, budget.DefaultFiles(o.Env.DescriptorLimit))
	o.Mappings = cmp.Or(o.Mappings, 8192)
	o.ExtraDirs = slices.Clone(o.ExtraDirs)
	for i := range o.ExtraDirs {
		if err := absolute(&o.ExtraDirs[i]); err != nil {
			return err
		}
	}
	return nil
}

// absolute keeps a directory right after the process changes its own.
func absolute(dir *string) (err error) {
	if *dir == "" {
		return fmt.Errorf("%w: a directory's name is empty; use \".\" for the current one", errs.ErrInvalid)
	}
	if err := vfs.CheckLocal(*dir); err != nil {
		return err
	}
	*dir, err = filepath.Abs(*dir)
	return err
}
