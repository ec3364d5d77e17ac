package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/store"
)

// An access is what a command means to do to the store.
type access int

const (
	reading     access = iota // takes no lock and creates nothing
	maintaining               // changes settings or files, but writes no record
	writing                   // writes records
	owning                    // needs the store to itself
)

// openStore is the one place where a command opens the store. Unless reading, it creates it.
func (a *app) openStore(ctx context.Context, mode access) (*store.Store, error) {
	logger := hclog.New(&hclog.LoggerOptions{Name: "foldlog", Level: hclog.Warn, Output: a.stderr, DisableTime: true})
	opts := store.Options{ReadOnly: mode == reading, Logger: logger}
	if a.cluster.used() {
		return a.cluster.open(ctx, a.dir, opts)
	}
	s, err := store.Open(a.dir, &opts)
	if errors.Is(err, store.ErrLocked) && (mode == maintaining || mode == writing) {
		return a.openThroughAdmin(ctx, opts, err)
	}
	return s, err
}

// errNoStore adds the remedy to the error for a directory without a store.
func errNoStore(err error) error {
	return fmt.Errorf("%w; name its directory with -d or $FOLDLOG_DIR", err)
}

// withStore calls fn with the open store, and closes it.
func (a *app) withStore(ctx context.Context, mode access, fn func(*store.Store) error) (err error) {
	s, err := a.openStore(ctx, mode)
	if errors.Is(err, store.ErrNotFound) {
		return errNoStore(err)
	} else if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, s.Close()) }()
	return fn(s)
}

// withTopic calls fn with a table that exists. For one that does not, it creates not even the store.
func (a *app) withTopic(ctx context.Context, mode access, name string, fn func(*topic) error) error {
	if mode != reading {
		if err := a.requireTable(ctx, name); err != nil {
			return err
		}
	}
	return a.withStore(ctx, mode, func(s *store.Store) error {
		t, err := a.openTopic(s, name, nil)
		if err != nil {
			return err
		}
		return fn(t)
	})
}

// withNewTopic is withTopic, but creates the store, and the table with cfg, if they are missing.
func (a *app) withNewTopic(ctx context.Context, mode access, name string, cfg store.Config, fn func(*topic) error) error {
	if err := a.checkName(name); err != nil {
		return err
	}
	return a.withStore(ctx, mode, func(s *store.Store) error {
		t, err := a.openTopic(s, name, &cfg)
		if err != nil {
			return err
		}
		return fn(t)
	})
}

// tables lists the store's tables, without opening any, creating the store or taking its lock.
func (a *app) tables(ctx context.Context) (tables []store.TableInfo, err error) {
	err = a.withStore(ctx, reading, func(s *store.Store) error {
		tables, err = s.Tables()
		return err
	})
	return tables, err
}

func (a *app) requireTable(ctx context.Context, name string) error {
	return a.withStore(ctx, reading, func(s *store.Store) error {
		tables, err := s.Tables()
		if err == nil && partitionsOf(tables, name) == nil {
			return a.errUnlisted(s, name)
		}
		return err
	})
}

// errUnlisted says why a table is not in the store's list. A cluster leaves out the topics that the user
// may not see, and admits that only when it is asked for one by name.
func (a *app) errUnlisted(s *store.Store, name string) error {
	if a.cluster.used() {
		_, err := (*manager.Manager)(s).Existing(manifest.Key{Name: name})
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return a.errNoTable(name)
}

func (a *app) checkName(name string) error {
	return manifest.Key{Name: name, Partition: int(a.partition.value)}.Validate()
}

func (a *app) errNoTable(name string) error {
	if a.cluster.used() {
		return fmt.Errorf("%w: there is no topic %q on the cluster; check its name and --brokers", store.ErrNotFound, name)
	}
	return fmt.Errorf("%w: there is no table %q in %s; 'foldlog stat' lists the tables", store.ErrNotFound, name, a.dir)
}

func partitionsOf(tables []store.TableInfo, name string) []int {
	if i := slices.IndexFunc(tables, func(t store.TableInfo) bool { return t.Name == name }); i >= 0 {
		return tables[i].Partitions
	}
	return nil
}

// storedConfig returns a table's settings, or the defaults if there is no such table yet. It lets
// a command check its input before it creates anything.
func (a *app) storedConfig(ctx context.Context, name string) (cfg store.Config, err error) {
	if err := a.checkName(name); err != nil {
		return cfg, err
	}
	err = a.withTopic(ctx, reading, name, func(t *topic) error {
		cfg = t.parts[0].Config()
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		return store.Config{}, nil
	}
	return cfg, err
}
