package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

// backupPatience is how long a backup searches for one instant.
const backupPatience = time.Minute

// A pin holds one table's state until it is copied.
type pin struct {
	entry manifest.Entry
	table *table.Table
	state *state.State
}

func (p *pin) release() {
	if p.state != nil {
		p.state.Release()
		p.state = nil
	}
}

// A cut is every table of a store as of one instant.
type cut []*pin

// bytes is the size of the tables' batches.
func (c cut) bytes() (n int64) {
	for _, p := range c {
		n += p.state.Set.Bytes()
	}
	return n
}

func (c cut) release() {
	for _, p := range c {
		p.release()
	}
}

// takeCut pins the store's tables, and searches for an instant for as long as its patience lasts.
func takeCut(ctx context.Context, m *manager.Manager, patience time.Duration) (cut, error) {
	const standbyPause = 10 * time.Millisecond
	env, mayGoOn := m.Options().Env, patient(ctx, m, patience)
	if m.Kind() != manager.Followed {
		return pinAll(ctx, m, mayGoOn)
	}
	for {
		steady, err := standby.Watch(env.FS, m.Dir())
		if err != nil {
			return nil, err
		}
		c, err := pinAll(ctx, m, mayGoOn)
		whole, watchErr := steady()
		if whole && watchErr == nil {
			return c, err
		}
		c.release()
		if errors.Is(mayGoOn(), errs.ErrConflict) {
			return nil, fmt.Errorf("%w: the standby in %s has been in the middle of a shipment for %v; "+
				"if it was killed, start it again", errs.ErrConflict, m.Dir(), patience)
		}
		if err := cmp.Or(watchErr, env.Clock.Sleep(ctx, standbyPause)); err != nil {
			return nil, err
		}
	}
}

// pinAll starts over if a table is made or dropped meanwhile.
func pinAll(ctx context.Context, m *manager.Manager, mayGoOn func() error) (cut, error) {
	entries, err := listAll(ctx, m)
	if err != nil {
		return nil, err
	}
	for {
		c, err := openAll(ctx, m, entries)
		switch {
		case err != nil:
		case m.Kind() == manager.Broker: // Kafka orders nothing across partitions, and a busy broker never rests.
			err = c.renew()
		case m.Kind() == manager.Followed:
			err = c.settle(mayGoOn)
		default:
			err = c.pinTogether()
		}
		after, listErr := m.Entries()
		if listErr == nil && err == nil && slices.Equal(entries, after) {
			return c, nil
		}
		c.release()
		if listErr != nil {
			return nil, listErr
		}
		if slices.Equal(entries, after) {
			return nil, err
		}
		entries, err = after, mayGoOn()
		if err != nil {
			return nil, err
		}
	}
}

// listAll lists the store's tables. A replica first fetches the topics that it does not yet follow.
func listAll(ctx context.Context, m *manager.Manager) ([]manifest.Entry, error) {
	if m.Kind() != manager.Replica {
		return m.Entries()
	}
	keys, err := m.Keys()
	for _, key := range keys {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			_, err = m.Existing(key)
		}
	}
	if err != nil {
		return nil, err
	}
	return m.Entries()
}

// patient returns a function that says why to give up, if it is time to. The wait starts at its
// first call, so opening the tables does not count.
func patient(ctx context.Context, m *manager.Manager, patience time.Duration) func() error {
	var began time.Time
	return func() error {
		now := m.Options().Env.Clock.Now()
		if began.IsZero() {
			began = now
		}
		if now.Sub(began) > patience {
			return fmt.Errorf("%w: the tables in %s never stood still together in %v, so there is no one instant to copy; "+
				"the process that writes can pause them, so add 'go admin.Serve(ctx, db)' to it (package store/admin)", errs.ErrConflict, m.Dir(), patience)
		}
		return ctx.Err()
	}
}

func openAll(ctx context.Context, m *manager.Manager, entries []manifest.Entry) (c cut, err error) {
	// An archiver comes every second, and looking a table up costs a search of the whole manifest.
	opened := map[string]*table.Table{}
	for _, t := range m.Given() {
		opened[t.Name()] = t
	}
	for _, entry := range entries {
		t := opened[entry.String()]
		if t == nil || t.Closed() != nil || t.States().Last().Set.Meta.ID != entry.ID {
			t, err = m.Existing(entry.Key)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		c = append(c, &pin{entry: entry, table: t})
	}
	return c, nil
}

// pinTogether pins the tables of this process while none can publish a write.
func (c cut) pinTogether() error {
	machines := make([]*state.Machine, len(c))
	for i, p := range c {
		machines[i] = p.table.States()
	}
	states, err := state.PinTogether(machines) // Every cut has its tables in the order of their names.
	for i, s := range states {
		c[i].state = s
	}
	return err
}

// settle pins tables that another process writes, and that cannot be paused. The instant is that of
// the latest change seen: it stands once every other table, pinned before it, is found unchanged
// after it. So one table may be as busy as it likes. The busiest are looked at first, which keeps
// the time for which they must stand still short, however many quiet ones there are.
func (c cut) settle(mayGoOn func() error) error {
	if err := c.renew(); err != nil {
		return err
	}
	order := slices.Clone(c)
	slices.Reverse(order)
	for i := 1; i < len(order); i++ {
		p := order[i]
		moved, err := p.renew()
		if moved && err == nil {
			copy(order[1:], order[:i])
			order[0], i, err = p, 0, mayGoOn()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c cut) renew() error {
	for _, p := range c {
		if _, err := p.renew(); err != nil {
			return err
		}
	}
	return nil
}

// renew pins the latest state, and reports whether its records differ from the last one's.
func (p *pin) renew() (moved bool, err error) {
	next, err := p.table.States().Pin()
	if err != nil {
		return false, err
	}
	moved = p.state == nil || p.state.End != next.End || p.state.Start() != next.Start()
	p.release()
	p.state = next
	return moved, nil
}
