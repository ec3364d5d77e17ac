package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

const storeDir = "/data/store"

// openOn opens a store whose background jobs run only when they are called.
func openOn(env vfs.Env, opts store.Options) (*store.Store, error) {
	// Runs are short, so an unsynced table goes over to writing through a mapping soon.
	m, err := manager.Open(storeDir, manager.Options{StoreOptions: manager.StoreOptions(opts), Env: env, Manual: true, WindowAfter: 3})
	return (*store.Store)(m), err
}

func (r *run) startProcess() {
	r.process = r.disk.Start()
	r.process.Intercept(r.strike)
	r.forgetStore()
}

func (r *run) forgetStore() {
	r.lapsed = map[int64]bool{}
	r.store, r.tables, r.subscriptions, r.views = nil, map[string]*store.Table{}, map[*mirror]*subscription{}, nil
}

// abandon kills the writer's process and ends the coroutines that were reading in it.
func (r *run) abandon() {
	r.process.Kill()
	r.releaseReaders()
}

func (r *run) releaseReaders() {
	for _, m := range r.model.mirrors {
		r.unsubscribe(m)
	}
	for _, v := range r.views {
		_ = v.view.Close() // It may be a dead process's, or a closed store's.
	}
	r.views = nil
}

// ensureOpen opens the store, as often as the hazards make that necessary, and checks it.
func (r *run) ensureOpen() error {
	if r.store != nil {
		return nil
	}
	// An opening makes so many calls that at some odds it would hardly ever get through.
	const hazardousTries = 4
	for tries := 0; r.store == nil; tries++ {
		err := r.try(func(r *run) error {
			r.attempt.armed = tries < hazardousTries
			return openStore(r)
		})
		if err != nil {
			return err
		}
	}
	r.troubled, r.openedHurt = false, r.attempt.besideModel
	for _, t := range r.model.tables {
		if err := r.recovered(t); err != nil {
			return fmt.Errorf("after opening: %w", err)
		}
	}
	return errors.Join(r.checkProjection(), r.checkConsumer(), r.checkAggregate(), r.checkLeases(false))
}

// openStore opens the store and all of its tables, or nothing.
func openStore(r *run) error {
	r.note("open")
	r.attempt.needsRoom = !r.model.created
	env := r.process.Env()
	if r.plan.sabotage != nil {
		env.FS = r.plan.sabotage(env.FS)
	}
	s, err := openOn(env, store.Options{
		ExtraDirs: r.plan.extraDirs, CleanerMemory: r.plan.cleanerMemory, IndexMemory: r.plan.indexMemory,
		OpenFiles: r.plan.openFiles, Mappings: r.plan.mappings,
	})
	if err != nil {
		return errors.Join(err, checkNothingHeld(r.process))
	}
	r.model.created = true
	tables := map[string]*store.Table{}
	infos, err := s.Tables()
	for _, info := range infos {
		if err == nil {
			tables[info.Name], err = s.Table(info.Name, nil)
		}
	}
	if err != nil || r.attempt.faulted && r.oneIn(2) {
		return errors.Join(err, s.Close(), checkNothingHeld(r.process))
	}
	r.store, r.tables = s, tables
	return nil
}

// recovered checks a table of a store that has just opened. That ends every doubt: what it shows
// now is what it has, and must survive a power cut.
func (r *run) recovered(t *tableModel) error {
	table := r.tables[t.name]
	t.troubled, t.syncFailed = r.attempt.faulted, false
	switch {
	case table == nil && t.presence == present:
		return violation("table %s is gone", t.name)
	case table != nil && t.presence == absent:
		return violation("table %s should not exist", t.name)
	case table == nil && t.presence == inDoubt:
		t.forget()
		return nil
	case table == nil:
		return nil
	}
	seen, err := r.inspect(table, t)
	if err != nil {
		return err
	}
	t.presence, t.writes = present, t.writes[:seen.writes]
	t.synced, t.acked = seen.writes, seen.writes
	t.start, t.startLimit, t.ackedStart = seen.start, seen.start, seen.start
	return t.holdTo(table.Config())
}

// holdTo narrows the settings that t may have to those that it shows.
func (t *tableModel) holdTo(shown store.Config) error {
	i := slices.IndexFunc(t.configs, func(cfg store.Config) bool {
		return settings.Settings(cfg).WithDefaults() == settings.Settings(shown).WithDefaults()
	})
	if i < 0 {
		return violation("%s has the settings %+v, want one of %+v", t.name, shown, t.configs)
	}
	t.configs = t.configs[i : i+1 : i+1]
	return nil
}

func closeStore(r *run) error {
	r.note("close")
	if r.oneIn(2) {
		r.releaseReaders()
	}
	err := r.store.Close()
	r.releaseReaders()
	r.forgetStore()
	for _, t := range r.model.tables {
		if err == nil && !t.troubled {
			t.synced = t.acked
		}
		r.attempt.faulted = r.attempt.faulted || t.troubled || r.troubled
	}
	return errors.Join(err, checkNothingHeld(r.process))
}

func checkNothingHeld(p *simfs.Process) error {
	if usage := p.Usage(); usage.OpenFiles+usage.Mappings > 0 {
		return violation("%d files are left open, and %d mapped", usage.OpenFiles, usage.Mappings)
	}
	return nil
}

// create makes a table unless it exists.
func create(name string, cfg store.Config) step {
	return func(r *run) error {
		t := r.model.table(name)
		if t.presence == present || t.dropping {
			return nil
		}
		cfg := cfg
		if t.presence == inDoubt {
			cfg = t.configs[0] // An earlier attempt may have made the table.
		}
		r.note("create %s %+v", name, cfg)
		r.attempt.subject, r.attempt.needsRoom = t, true
		t.presence, t.born = inDoubt, r.model.serial
		t.propose(cfg)
		table, err := r.store.Table(name, &cfg)
		if err != nil {
			return err
		}
		r.tables[name], t.presence = table, present
		return t.holdTo(cfg)
	}
}

func drop(r *run, _ *store.Table, t *tableModel) error {
	r.note("drop %s", t.name)
	if r.plan.windows || r.oneIn(2) {
		r.releaseReaders()
	}
	t.presence, t.dropping = inDoubt, true
	delete(r.tables, t.name)
	err := r.store.Drop(t.name)
	r.releaseReaders()
	if err == nil {
		t.forget()
	}
	return err
}

func configure(cfg store.Config) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		r.note("configure %s %+v", t.name, cfg)
		t.propose(cfg)
		err := table.Configure(cfg)
		switch {
		case err == nil:
			return errors.Join(t.holdTo(cfg), t.holdTo(table.Config()))
		case t.troubled || r.process.Dead():
			return err
		}
		return errors.Join(err, t.holdTo(table.Config()))
	}
}
